"""Hooks for other frameworks. Each module imports its framework, and nothing imports it."""
