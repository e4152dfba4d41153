"""Detectors as a user would write them. Configs name them as `ticket_checks:...`."""

import asyncio
import re

from guardrail import Span


def find_tickets(text):
    """Staff may see tickets."""
    if text.context.get("role") == "staff":
        return []
    return [Span(found.start(), found.end()) for found in re.finditer(r"TKT-\d+", text.value)]


async def find_tickets_later(text):
    await asyncio.sleep(0)
    return find_tickets(text)


def yield_pairs(text):
    yield from (span[:2] for span in find_tickets(text))


async def yield_later(text):
    for span in find_tickets(text):
        yield span


class Tickets:
    version = "2"
    lookahead = 16

    def detect(self, text):
        return find_tickets(text)
