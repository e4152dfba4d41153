"""What the page is told about a log, as JSON."""

from typing import Any

from guardrail.audit.conversation import is_prose
from guardrail.audit.labels import as_enforced, label_for
from guardrail_adapters.review.filters import Filter
from guardrail_adapters.review.marks import marked_texts
from guardrail_adapters.review.passages import PassageFinder
from guardrail_adapters.review.reviewed_log import ReviewedLog
from guardrail_adapters.review.search import totals_by_rule

PAGE_SIZE = 50


def overview(log: ReviewedLog, wanted: Filter) -> dict[str, Any]:
    """The totals under a filter, and what the filter can be set to."""
    search = log.search()
    # The other rules stay in the table, so that one can go from rule to rule.
    counts = search.counts(wanted.model_copy(update={"rule": None}))
    passing = [own for kind, own in counts.items() if wanted.admits(kind)]
    kinds = search.kinds.values()
    return {
        "log": log.path.name,
        "remarks": log.remarks(),
        "counts": {name: sum(own[name] for own in passing) for name in ("all", "right", "wrong")},
        "totals": [{"rule": rule, **own} for rule, own in totals_by_rule(counts).items()],
        "rules": sorted({rule for kind in kinds for rule in kind.matched}),
        "keys": sorted({kind.key for kind in kinds if kind.key is not None}),
    }


def listing(log: ReviewedLog, wanted: Filter, before: str | None) -> dict[str, Any]:
    """One page of decisions, newest first."""
    labels = log.labels.current()
    found = log.search().newest(wanted, PAGE_SIZE + 1, before)
    decisions = [
        {
            "name": each.name,
            "score": each.score,
            "review": labels[each.name].review if each.name in labels else None,
            **each.kind.model_dump(),
        }
        for each in found[:PAGE_SIZE]
    ]
    return {"decisions": decisions, "has_more": len(found) > PAGE_SIZE}


def detail(log: ReviewedLog, name: str, finder: PassageFinder) -> dict[str, Any]:
    """One decision with its evidence, its marked texts, and what calling it wrong would mean."""
    entry = log.entry(name)
    record = entry.record
    wrong = label_for(entry, "wrong")
    texts = [
        {
            "stage": text.stage,
            "tool": text.of_tool,
            "is_context": text.in_history or not (is_prose(text) or text.is_tool_name),
            "pieces": [piece._asdict() for piece in pieces],
        }
        for text, pieces in marked_texts(record, finder)
    ]
    return {
        "name": name,
        "place": entry.place,
        "record": record.model_dump(exclude={"texts"}),
        "shadow_action": as_enforced(record).action,
        "rules": as_enforced(record).rules,
        "matched": as_enforced(record).matched,
        "texts": None if record.texts is None else texts,
        "if_wrong": {"harm": wrong.harm, "expected": wrong.expected},
    }
