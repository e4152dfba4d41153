"""Counters that expire, shared through the store: budgets, rate limits and blocked turns."""
