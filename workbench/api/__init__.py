"""The entry points that join tasks, models, methods and runs."""
