"""Methods that learn from another model's log-probs."""
