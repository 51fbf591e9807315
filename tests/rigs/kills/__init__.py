"""Workflows, behaviors and teams, killed at chosen commits."""
