"""Configuration: from Python arguments or `logos.toml` to a blueprint of an agent."""
