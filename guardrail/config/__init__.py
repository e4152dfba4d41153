"""What guardrail.yaml may say."""
