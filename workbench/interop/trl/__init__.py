"""From a GRPOConfig to a method and settings."""
