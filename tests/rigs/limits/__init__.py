"""Try each limit in docs/limits.md from outside, at its figure and past it."""
