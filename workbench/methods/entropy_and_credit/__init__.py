"""Entropy control and token-level credit."""
