"""Loading, sampling and scoring causal language models."""
