"""Deterministic detectors. Each maps text to the spans that it found."""
