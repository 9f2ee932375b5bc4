# docs/results.md explains the protocol.
title: Preferences, reward models, merging and distillation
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
  # At a constant rate, where a pairwise loss ends varies widely between seeds.
  lr_schedule: linear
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
      - {method: sft, also_tune: &five_rates {learning_rate: [2e-4, 2.8e-4, 4e-4, 5.6e-4, 8e-4]}}
      - {method: rft, also_tune: {entropy_weight: [0.0003, 0.001, 0.003]}}
      - {method: dpo, tune: &low {<<: *tune, grid: {learning_rate: [6e-5, 1.2e-4, 2.4e-4]}}, also_tune: {beta: [0.03, 0.1, 0.3]}}
      - {method: simpo, tune: *low, also_tune: {target_margin: [0.5, 1.375, 2.25]}}
      - {method: pre_dpo, tune: *low, also_tune: {beta: [0.017, 0.05, 0.15]}}
      - {method: pro, also_tune: {ranking_size: [2, 4, 6]}}
      - {method: aligndistil, tune: *low, also_tune: {extrapolation: [0.15, 1.5, 15]}}
      - {method: spin, tune: *low, also_tune: {beta: [0.03, 0.1, 0.3]}}
      - {method: rloo, settings: {steps: 32, token_budget: null}, also_tune: {kl_weight: [0.017, 0.05, 0.15]}}
      - {method: nash_md, also_tune: {mixture: [0.125, 0.25, 0.375]}}
      - method: nash_md
        name: nash_md_by_steps
        settings: {steps: 32, token_budget: null}
        also_tune: {mixture: [0.125, 0.25, 0.375]}
      - {method: dr_grpo, also_tune: *five_rates}
      - {method: opd, settings: {teacher: "@teacher"}, also_tune: *five_rates}
      # Controls: the baselines that the claims name.
      - {method: grpo, name: rft_control, settings: {kl_weight: 0.001, dual_clip: 3}, also_tune: *five_rates}
      - {method: sft, name: sft_on_chosen, settings: {imitate: best_sample}, also_tune: *five_rates}
      - method: dpo
        name: pre_dpo_control
        settings: {beta: 0.05}
        tune: *low
        also_tune: &five_low_rates {learning_rate: [6e-5, 8.4e-5, 1.2e-4, 1.7e-4, 2.4e-4]}
      # As many steps as the token budget gives spin.
      - method: sft
        name: spin_control
        settings: {stored_problems: 512, steps: 144, token_budget: null}
        also_tune: *five_rates
      - {method: grpo, name: teacher, settings: {token_budget: 300000, learning_rate: 4e-4}, tune: null}
  # Many passes over few pairs, in which DPO moves without bound.
  - settings: {stored_problems: 64, beta: 1, kl_log_share: 1, eval_samples: 3}
    methods:
      - method: ipo
        tune: *low
        also_tune: *five_low_rates
      - method: dpo
        tune: *low
        also_tune: *five_low_rates
  - settings: {eval_samples: 8, eval_problems: 256, eval_every: 0}
    tune: &on_pairs {<<: *tune, metric: pair_accuracy}
    methods:
      - {method: reward_model, also_tune: *five_rates}
      - {method: implicit_vs_explicit_rm, also_tune: {explicit_rate_factor: [0.3, 1, 3]}}
      - {method: crm, settings: {label_noise: 0.3}, also_tune: {noise_guess: [0.2, 0.3, 0.4]}}
      - {method: reta, settings: {reward_model: "@reward_model"}, tune: null}
      - {method: reward_model, name: crm_control, settings: {label_noise: 0.3}, also_tune: *five_rates}
  # On a learned reward.
  - settings: {rewards: ["@reward_model"], eval_samples: 5}
    methods:
      - *grpo
      - {method: par, also_tune: {steepness: [0.3, 1, 3]}}
      - {method: pf_ppo, also_tune: {strategy: [best_of_n, best_random, best_worst]}}
      # Controls: the baselines that the claims name.
      - method: ppo
        name: par_control
        settings: {kl_weight: 0.005, dual_clip: null, critic_lambda: 1, value_clip: 0.2}
        also_tune: *five_rates
      - {method: pf_ppo, name: pf_ppo_control, settings: {strategy: all}, also_tune: *five_rates}
  - settings: {rewards: [brevity, verbosity], raters: 8, eval_samples: 6, eval_problems: 256, eval_every: 0}
    tune: {<<: *on_pairs, grid: {basis_rate: [0.05, 0.15, 0.45]}}
    methods:
      - {method: lore, also_tune: {basis_size: [2, 3, 4]}}
      # Controls: the baselines that the claims name.
      - method: lore
        name: lore_control
        settings: {basis_size: 1}
        also_tune: {basis_rate: [0.05, 0.087, 0.15, 0.26, 0.45]}
  - settings: {rewards: [task, brevity], eval_problems: 256, eval_every: 0}
    tune: {<<: *low, metric: score}
    methods:
      - {method: dpo, also_tune: {beta: [0.03, 0.1, 0.3]}}
      - {method: peo, also_tune: {beta: [0.03, 0.1, 0.3]}}
      - {method: mixing_po, settings: {steps: 32, token_budget: null}, also_tune: {beta: [0.17, 0.5, 1.5]}}
      # Controls: the baselines that the claims name.
      - method: mixing_po
        name: mixing_po_control
        settings: {combine: weights, steps: 32, token_budget: null}
        also_tune: *five_low_rates
  - settings: {task: sums, eval_problems: 128, eval_samples: 10, eval_every: 0}
    methods:
      - {method: long_to_short, also_tune: *five_rates}
      # Controls: the baselines that the claims name.
      - {method: sft, name: long_to_short_control, settings: {imitate: longest}, also_tune: *five_rates}
  - settings: {task: countdown, eval_problems: 256, eval_samples: 8, eval_every: 0}
    tune: *on_pairs
    methods:
      - {method: encore, also_tune: {rule_temperature: [0.7, 2, 6]}}
      # Controls: the baselines that the claims name.
      - {method: encore, name: encore_control, settings: {rule_temperature: 1000}, also_tune: *five_rates}
