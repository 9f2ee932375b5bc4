"""The rows of data files, as people really save them. Loads without pandas."""
