"""The loop, its step, the update, evaluation and checkpoints."""
