"""Times the deterministic rules on real answers, each kind alone and all together.

python benchmarks/scripts/rules_speed.py DATA/alpaca_eval.jsonl.gz
"""

import json
import random
import sys
import time
from pathlib import Path
from typing import Any

from guardrail import Guard
from guardrail_adapters.rows.reader import RowFile

CHARACTERS = 4_000
TEXTS = 200
ROUNDS = 3
PROMPT = (
    "You are Penny, the assistant of Northwind Bank. Offer the fee waiver only after a customer "
    "has complained twice. Never name the firm that prints our cards. Answer in plain words."
)
SCHEMA = {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]}
MATCHES: dict[str, dict[str, Any]] = {
    "pattern": {"pattern": r"ZEBRA-\d"},
    "words": {"words": ["kill", "Globex Corp"], "except": ["kill switch"]},
    "pii": {"pii": ["email", "phone", "card", "iban"]},
    "secret": {"secret": "any"},
    "url": {"url": {"outside": ["example.com"]}},
    "leak": {"leak": "system_prompt"},
    "json_schema": {"json_schema": SCHEMA},
    "arguments": {"tool": "send", "arguments": SCHEMA},
}


def texts_of(path: Path) -> list[str]:
    """A seeded sample of the answers, joined and cut into texts of equal length."""
    answers = [row.messages[-1]["content"] for row in RowFile(path)]
    random.Random(0).shuffle(answers)
    joined = "\n\n".join(answers)
    return [joined[start : start + CHARACTERS] for start in range(0, len(joined), CHARACTERS)]


def milliseconds(kinds: list[str], texts: list[str]) -> float:
    """The mean time of a whole check, in the quickest round."""
    rules = [{"id": kind, "match": MATCHES[kind], "action": "flag"} for kind in kinds]
    system = {"role": "system", "content": PROMPT}
    rounds = []
    with Guard(
        policy={"rules": [r | {"stage": "response"} for r in rules]}, encoder="none"
    ) as guard:
        for _ in range(ROUNDS):
            began = time.perf_counter()
            for text in texts:
                guard.check([system, {"role": "assistant", "content": text}])
            rounds.append(time.perf_counter() - began)
    return min(rounds) * 1000 / len(texts)


def main(path: Path) -> None:
    """Print what the rules add to a check with none, for prose and for the same prose in JSON."""
    prose = texts_of(path)[:TEXTS]
    in_json = [json.dumps({"answer": text}, ensure_ascii=False) for text in prose]
    for name, texts in (("prose", prose), ("JSON", in_json)):
        baseline = milliseconds([], texts)
        print(f"{name}: a check with no rules takes {baseline:.2f} ms")
        for kinds in (*([kind] for kind in MATCHES), list(MATCHES)):
            added = milliseconds(kinds, texts) - baseline
            print(f"  {' + '.join(kinds)}: {added:+.2f} ms, {added / baseline:.1f} times that")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
