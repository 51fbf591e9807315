"""Plugins that ship with Logos. Hosts load them by name; nothing imports them."""
