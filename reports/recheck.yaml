# One method of each family again, with its own table's settings and the learning rate that was chosen there.
# The exception is dpo, which has its notebook's rate: its table is newer than these runs, and chose 1e-4.
title: One method of each family, run again
seeds: [0, 1, 2, 3, 4]
baseline: untrained
settings:
  preset: tiny
  learning_rate: 1e-4
  eval_every: 0
  checkpoint_every: 0
  token_log_budget: 10000
parts:
  - methods: [grpo, ppo]
    settings: {task: countdown, token_budget: 150000, eval_problems: 256}
  - methods: [ttrl]
    settings: {task: sums, token_budget: 150000, eval_problems: 256, eval_samples: 16}
  - methods: [otc]
    settings: {task: calculator, token_budget: 80000, eval_problems: 128, eval_samples: 8, learning_rate: 3e-4}
  - methods: [pcl]
    settings: {task: cliff, token_budget: 150000, eval_problems: 160, eval_samples: 8}
  - methods: [dpo]
    settings: {task: sums, token_budget: 100000, eval_problems: 128, eval_samples: 16, learning_rate: 3e-5}
  - methods: [q_sharp]
    settings: {task: sums, token_budget: 100000, eval_problems: 128, eval_samples: 4, learning_rate: 3e-4}
