"""From problems to judged episodes."""
