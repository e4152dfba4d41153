"""Threads, futures and forks. Nothing here knows about checks."""
