"""From a user's names and values to a run: resolve them, and reuse, resume or train."""
