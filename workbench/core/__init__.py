"""The nouns that everything else shares: problem, episode, batch, method, settings."""
