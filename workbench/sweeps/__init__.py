"""Executing notebooks under papermill, singly or as a sweep."""
