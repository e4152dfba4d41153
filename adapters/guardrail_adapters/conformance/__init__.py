"""`guardrail conformance`: every API, field, mode and failure, against a scripted upstream."""
