"""The run folder: settings, identity, writing and reading. Loads without torch."""
