"""The run folder: writing, reading and migrating it. Loads without torch."""
