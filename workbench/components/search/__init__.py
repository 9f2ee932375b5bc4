"""Search over a response's steps: one tree, grown in batches, for answering and for training."""
