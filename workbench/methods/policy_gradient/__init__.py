"""Policy-gradient baselines and their variants."""
