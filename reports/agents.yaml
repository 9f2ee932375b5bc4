# docs/results.md explains the protocol.
title: Agents and tools
baseline: grpo
margin: 0.03
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
most_seeds: 20
settle: claim
settings:
  preset: tiny
  task: walk
  model_builds: 100
  token_budget: 40000
  eval_problems: 256
  eval_samples: 4
  eval_every: 8
  checkpoint_every: 0
  kl_log_share: 0
  token_log_budget: 5000
tune: &tune
  grid: {learning_rate: [3e-4, 6e-4, 1.2e-3]}
  seeds: [97, 98, 99]
  one_at_a_time: true
  widen: 4
parts:
  - methods:
      - &grpo
        method: grpo
        seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19]
        also_tune: {kl_weight: [0.013, 0.04, 0.12]}
      - {method: gigpo, also_tune: {step_weight: [0.3, 1, 3]}}
      - method: gigpo
        name: gigpo_by_steps
        settings: {steps: 24, token_budget: null}
        also_tune: {step_weight: [0.3, 1, 3]}
      - {method: empg, also_tune: {confidence_scale: [0.3, 1, 3]}}
      - {method: loop, also_tune: {passes: [1, 2, 4]}}
      - method: loop
        name: loop_by_steps
        settings: {steps: 24, token_budget: null}
        also_tune: {passes: [1, 2, 4]}
      - {method: arpo_replay, also_tune: {buffer_per_problem: [3, 8, 24]}}
      - {method: epo, also_tune: {entropy_weight: [0.01, 0.03, 0.1]}}
      - {method: spa_rl, also_tune: {progress_weight: [0.3, 1, 3]}}
      - method: spa_rl
        name: spa_rl_by_steps
        settings: {steps: 24, token_budget: null}
        also_tune: {progress_weight: [0.3, 1, 3]}
      # Controls: the baselines that the claims name.
      - method: gigpo
        name: gigpo_control
        settings: {step_weight: 0, steps: 24, token_budget: null}
        also_tune: &five_rates {learning_rate: [3e-4, 4.2e-4, 6e-4, 8.4e-4, 1.2e-3]}
      - method: loop
        name: loop_control
        settings: {standardise: true, steps: 24, token_budget: null}
        also_tune: *five_rates
      - {method: arpo_replay, name: arpo_replay_control, settings: {replay: false}, also_tune: *five_rates}
      - {method: epo, name: epo_control, settings: {entropy_weight: 0}, also_tune: *five_rates}
      - method: ppo
        name: spa_rl_control
        settings: {gamma: 0.99, kl_weight: 0.3, dual_clip: null, value_clip: 0.2, steps: 24, token_budget: null}
        also_tune: *five_rates
  - settings: {max_context_tokens: 40}
    methods:
      - *grpo
      - {method: supo, also_tune: {max_summaries: [2, 7, 21]}}
      - method: supo
        name: supo_by_steps
        settings: {steps: 16, token_budget: null}
        also_tune: {max_summaries: [2, 7, 21]}
      # Controls: the baselines that the claims name.
      - method: supo
        name: supo_control
        settings: {train_summaries: false, steps: 16, token_budget: null}
        also_tune: *five_rates
  - settings: {task: search, eval_problems: 128}
    methods:
      - *grpo
      - {method: research, also_tune: {format_reward: [0.03, 0.1, 0.3]}}
      - {method: r1_searcher, also_tune: {first_stage_share: [0.05, 0.15, 0.45]}}
      - {method: igpo, also_tune: {gain_weight: [0.3, 1, 3]}}
      - {method: stratified_grpo, also_tune: {stratum_weight: [0.3, 0.6, 0.9]}}
      - {method: arpo, also_tune: {branch_chance: [0.25, 0.5, 0.75]}}
      # Controls: the baselines that the claims name.
      - {method: igpo, name: igpo_control, settings: {gain_weight: 0}, also_tune: *five_rates}
      - {method: arpo, name: arpo_control, settings: {initial_share: 1}, also_tune: *five_rates}
  - settings: {task: calculator, eval_problems: 128}
    methods:
      - *grpo
      - {method: otc, also_tune: *five_rates}
  - settings: {task: routes, attempts: 2}
    methods:
      - *grpo
      - {method: multi_attempt, also_tune: *five_rates}
      - method: multi_attempt
        name: multi_attempt_by_steps
        settings: {steps: 16, token_budget: null}
        also_tune: *five_rates
      # Controls: the baselines that the claims name.
      - method: multi_attempt
        name: multi_attempt_control
        settings: {most_attempts: 1, steps: 16, token_budget: null}
        also_tune: *five_rates
  - settings: {task: bandit, prompts_per_step: 4, eval_problems: 128}
    methods:
      - *grpo
      - {method: greedy_agents, also_tune: *five_rates}
