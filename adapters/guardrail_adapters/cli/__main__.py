"""Runs the command as `python -m guardrail_adapters.cli`."""

from guardrail_adapters.cli.main import main

main()
