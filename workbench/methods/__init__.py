"""One folder per family, and one file per paper."""
