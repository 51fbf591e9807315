"""The pager."""
