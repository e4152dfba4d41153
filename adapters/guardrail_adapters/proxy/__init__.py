"""`guardrail serve`: the guard in front of an upstream API."""
