"""The benchmark suites behind `guardrail bench`. suites.py says what a suite is made of."""

SUITES = ("speed", "cost", "accuracy", "cascade", "wiggle")
