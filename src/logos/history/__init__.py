"""Studies of a log, and its upkeep. Each is a plain function of a `Store`, and starts no plugin."""
