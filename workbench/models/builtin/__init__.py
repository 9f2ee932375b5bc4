"""The built-in sampler and scorer, over any causal model. `fast/` holds their tuned kernels."""
