"""Runs the benchmarks as `python -m guardrail_benchmarks`."""

import sys

from guardrail import GuardrailError
from guardrail_adapters.cli.options import EXIT_ERROR
from guardrail_adapters.cli.terminal import note
from guardrail_benchmarks.cli import app

if __name__ == "__main__":
    try:
        app(prog_name="guardrail bench")
    except GuardrailError as error:
        note(f"error: {error}")
        sys.exit(EXIT_ERROR)
