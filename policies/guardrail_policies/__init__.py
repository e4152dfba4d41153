"""Policies: their schema, their detectors, and the pure function from evidence to outcome."""

from guardrail_policies.files.loading import PRESETS, load_policy
from guardrail_policies.schema import Policy

__all__ = ["PRESETS", "Policy", "load_policy"]
