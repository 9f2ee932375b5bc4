# Does the tiny bed's order predict a pretrained model's? These are GRPO, the two methods that end furthest
# above it on routes at equal tokens, and those that end worse than it, but for pure, whose learned scorer
# would cost more than all the other runs. Each keeps the key hyperparameter that tuning chose there.
title: Eight methods on SmolLM2-135M-Instruct
baseline: grpo
margin: 0.03
seeds: [0, 1, 2, 3, 4]
settings:
  preset: small
  token_budget: 25000
  eval_problems: 128
  eval_samples: 4
  eval_every: 0
  checkpoint_every: 0
  kl_log_share: 0
  token_log_budget: 5000
tune:
  grid: {learning_rate: [3e-4, 6e-4, 1.2e-3]}
  seed: 99
  widen: 3
methods:
  - {method: spo, settings: {rho_min: 0.95}}
  - {method: rloo, settings: {kl_weight: 0.05}}
  - {method: grpo, settings: {kl_weight: 0.013}}
  - {method: trpa, settings: {top_factor: 2.5}}
  - {method: dapo, settings: {clip_high: 0.46}}
  - {method: forking_tokens, settings: {keep_share: 0.8}}
  - {method: vineppo, settings: {continuations: 4}}
  - {method: pav, settings: {progress_weight: 1.7}}
