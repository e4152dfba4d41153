"""Model folders of format version 1: one network, run in stages with early exits."""
