"""All of the tuned code. Nothing here changes a result by more than rounding."""
