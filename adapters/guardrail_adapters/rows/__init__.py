"""Conversations from JSON Lines, JSON and CSV files, as people really save them."""
