"""The worker that drives sessions, and the `Runtime` and `Agent` in front of it."""
