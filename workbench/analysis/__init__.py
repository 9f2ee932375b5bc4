"""Statistics on stored runs. Loads without torch."""
