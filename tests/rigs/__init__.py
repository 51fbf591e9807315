"""Servers, simulated worlds and kills. Tests take a sample of each, and bench/ runs them at length."""
