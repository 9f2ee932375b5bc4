"""Generations made elsewhere, as runs. Nothing here needs torch."""
