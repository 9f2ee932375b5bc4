"""Questions about a run that need its model or its method."""
