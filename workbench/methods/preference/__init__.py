"""Preference learning, reward models and merging."""
