"""The `guardrail` command."""
