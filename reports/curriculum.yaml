# docs/results.md explains the protocol.
title: Curricula and hints
baseline: grpo
margin: 0.03
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
most_seeds: 20
settle: claim
settings:
  preset: tiny
  task: routes
  model_builds: 100
  token_budget: 100000
  eval_problems: 512
  eval_samples: 4
  eval_every: 16
  checkpoint_every: 0
  kl_log_share: 0
  token_log_budget: 5000
tune: &tune
  grid: {learning_rate: [2e-4, 4e-4, 8e-4]}
  seeds: [97, 98, 99]
  one_at_a_time: true
  widen: 4
parts:
  - methods:
      - &grpo
        method: grpo
        seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19]
        also_tune: {kl_weight: [0.013, 0.04, 0.12]}
      - {method: sec, also_tune: {sec.temperature: [0.3, 1, 3]}}
      - {method: dump, also_tune: {dump.temperature: [0.03, 0.1, 0.3]}}
      - {method: mopps, also_tune: {candidate_factor: [3, 8, 16]}}
      - {method: pcl, also_tune: {candidate_factor: [2, 4, 8]}}
      - {method: history_resampling, also_tune: &five_rates {learning_rate: [2e-4, 2.8e-4, 4e-4, 5.6e-4, 8e-4]}}
      - {method: rcs, also_tune: {first_stage_share: [0.25, 0.5, 0.75]}}
      # Controls: the baselines that the claims name.
      - {method: sec, name: sec_control, settings: {sec.temperature: 1000000}, also_tune: *five_rates}
      - {method: dump, name: dump_control, settings: {dump.temperature: 1000000}, also_tune: *five_rates}
      - {method: mopps, name: mopps_control, settings: {candidate_factor: 1}, also_tune: *five_rates}
      - {method: pcl, name: pcl_control, settings: {candidate_factor: 1}, also_tune: *five_rates}
      - method: history_resampling
        name: history_resampling_control
        settings: {drop_solved: false}
        also_tune: *five_rates
  # On routes few groups have no right answer, so a hint would seldom be given.
  - settings: {task: cliff, eval_problems: 160, eval_samples: 8}
    tune: {<<: *tune, grid: {learning_rate: [5e-5, 1e-4, 2e-4]}}
    methods:
      - *grpo
      - {method: scaf_grpo, also_tune: {unaided_share: [0.05, 0.15, 0.45]}}
      - method: scaf_grpo
        name: scaf_grpo_by_steps
        settings: {steps: 32, token_budget: null}
        also_tune: {unaided_share: [0.05, 0.15, 0.45]}
      - {method: ghpo, also_tune: {share_step: [0.17, 0.25, 0.33]}}
      - method: ghpo
        name: ghpo_by_steps
        settings: {steps: 32, token_budget: null}
        also_tune: {share_step: [0.17, 0.25, 0.33]}
      # Controls: the baselines that the claims name.
      - &unaided
        method: scaf_grpo
        name: scaf_grpo_control
        settings: {unaided_share: 1, steps: 32, token_budget: null}
        also_tune: {learning_rate: [5e-5, 7e-5, 1e-4, 1.4e-4, 2e-4]}
      - {<<: *unaided, method: ghpo, name: ghpo_control}
  # Critiques and easier variants, on routes as the first part is.
  - methods:
      - {method: critique_grpo, also_tune: {shaping_gamma: [0.03, 0.1, 0.3]}}
      - method: critique_grpo
        name: critique_grpo_by_steps
        settings: {steps: 32, token_budget: null}
        also_tune: {shaping_gamma: [0.03, 0.1, 0.3]}
      - {method: ladder, also_tune: {depth: [1, 3, 5]}}
      # Controls: the baselines that the claims name.
      - {method: critique_grpo, name: critique_grpo_control, settings: {refine: none}, also_tune: *five_rates}
      - {method: grpo, name: grpo_small_kl, settings: {kl_weight: 0.001}, also_tune: *five_rates}
