"""Logos: agents that can be killed at any instant and do nothing twice."""
