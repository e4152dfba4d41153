"""What processes share: counters and verdicts, in memory, SQLite or Redis."""
