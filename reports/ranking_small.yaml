# The three that lead GRPO furthest on Countdown on the results page, outside its search table.
title: The tiny model's best three, on SmolLM2-135M-Instruct
methods: [grpo, spo, rover, {method: pure, settings: {scorer_problems: 64}}]
baseline: grpo
seeds: [0, 1, 2]
settings:
  preset: small
  eval_every: 0
  precision: bf16
  token_budget: 20000
  eval_problems: 64
  eval_samples: 4
  token_log_budget: 10000
