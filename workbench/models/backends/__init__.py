"""What loads a model (transformers or Unsloth), and what else can sample from it (vLLM)."""
