"""Step scorers: for each step of a response, the chance that it is right."""
