title: DPO, and PPO on a learned reward, on distilgpt2
baseline: untrained
seeds: [0, 1, 2]
# null takes the preset's value in place of a notebook's.
settings: {preset: small, task: sentiment, learning_rate: null, eval_every: null}
methods:
  - dpo
  - reward_model
  - {method: ppo, settings: {rewards: ["@reward_model"]}}
