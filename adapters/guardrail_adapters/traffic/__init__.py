"""Guarding one call, with no I/O, for the proxy, the wrappers and the integrations alike."""
