"""Batches, methods and the one loop that trains them all."""
