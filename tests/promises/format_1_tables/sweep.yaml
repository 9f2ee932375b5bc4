methods: [nsr]
seeds: [0]
settings:
  preset: smoke
  model: model
  task: sums.jsonl
  lora_rank: 1
  token_log_budget: 0
  max_new_tokens: 4
  eval_samples: 1
  runs_dir: swept
