"""Guarding calls inside the caller's own process."""
