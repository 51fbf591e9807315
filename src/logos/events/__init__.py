"""The shared vocabulary: events, messages, specs and their encoding."""
