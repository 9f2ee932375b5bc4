"""One folder per family and one file per paper, beside the maths that they share."""
