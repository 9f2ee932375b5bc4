# docs/results.md explains the protocol.
title: Claims about pass@k
baseline: grpo
margin: 0.03
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
most_seeds: 20
settle: claim
settings:
  preset: tiny
  # On routes every trained model has a pass@8 of nearly 1. Here training lowers pass@32.
  task: countdown
  model_builds: 100
  token_budget: 100000
  eval_problems: 256
  eval_samples: 32
  eval_every: 0
  checkpoint_every: 0
  kl_log_share: 0
  token_log_budget: 5000
tune:
  grid: {learning_rate: [5e-5, 1e-4, 2e-4]}
  seeds: [97, 98, 99]
  one_at_a_time: true
  widen: 4
parts:
  - methods:
      - &grpo
        method: grpo
        seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19]
        also_tune: {kl_weight: [0.013, 0.04, 0.12]}
      - {method: psr, also_tune: &five_rates {learning_rate: [5e-5, 7e-5, 1e-4, 1.4e-4, 2e-4]}}
      - {method: nsr, also_tune: *five_rates}
      - {method: w_reinforce, also_tune: {positive_weight: [0.03, 0.1, 0.3]}}
      - {method: riskpo, also_tune: {tail_weight: [0.5, 1.5, 4.5]}}
      - {method: rover, also_tune: {q_scale: [0.3, 1, 3]}}
      # Controls: the baselines that the claims name.
      - {method: grpo, name: grpo_small_kl, settings: {kl_weight: 0.001}, also_tune: *five_rates}
      - method: dapo
        name: token_grpo
        settings: {clip_high: 0.2, dual_clip: 3, overlong_penalty: 0, max_rounds: 1}
        also_tune: *five_rates
  # Hints need a model that reads them, and problems that are out of its reach.
  - settings: {task: cliff, eval_problems: 160, eval_every: 16}
    methods:
      - *grpo
      - {method: nurl, also_tune: {unaided_share: [0.25, 0.5, 0.75]}}
      - method: nurl
        name: nurl_by_steps
        settings: {steps: 32, token_budget: null}
        also_tune: {unaided_share: [0.25, 0.5, 0.75]}
      - method: nurl
        name: nurl_control
        settings: {unaided_share: 1, steps: 32, token_budget: null}
        also_tune: *five_rates
