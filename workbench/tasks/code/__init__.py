"""Model-written code: its tests, and the isolation in which it runs."""
