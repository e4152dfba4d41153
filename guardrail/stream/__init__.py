"""Checking a response while it streams."""
