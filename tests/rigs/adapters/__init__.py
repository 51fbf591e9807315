"""Agents of other frameworks, killed at random instants."""
