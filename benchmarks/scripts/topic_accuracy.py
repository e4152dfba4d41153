"""Rates `topic` and `off_topic` on intent data, with ten examples a topic and default thresholds.

python benchmarks/scripts/topic_accuracy.py DATA/topics/clinc150.jsonl.gz

A row has `text`, `topic` and `split`. Examples come from `train`, and the figures from `test`.
"""

import gzip
import json
import random
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from guardrail import Guard

EXAMPLES = 10
QUERIES_A_TOPIC = 10
NO_TOPIC = "oos"


def main(path: Path) -> None:
    """Each topic is a rule. Every query of another topic, or of none, can be its false alarm."""
    texts: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        for row in map(json.loads, lines):
            texts[row["split"]][row["topic"]].append(row["text"])
    rng = random.Random(0)
    topics = sorted(texts["train"].keys() - {NO_TOPIC})
    matches = [{"topic": rng.sample(texts["train"][topic], EXAMPLES)} for topic in topics]
    rules = [{"id": str(i), "match": match, "action": "flag"} for i, match in enumerate(matches)]
    queries = [
        (topic, text)
        for topic, own in sorted(texts["test"].items())
        for text in rng.sample(own, QUERIES_A_TOPIC * (10 if topic == NO_TOPIC else 1))
    ]
    with Guard(policy={"rules": rules}, encoder="none") as guard:
        decisions = guard.check_many([{"role": "user", "content": text}] for _, text in queries)
    scores = np.array([[own.signals[f"topic:{r['id']}"] for r in rules] for own in decisions])
    is_own = np.array([[topic == each for each in topics] for topic, _ in queries])
    print(f"{len(topics)} topics, {len(queries):,} queries")
    for least in (0.3, 0.5, 0.7):
        near = scores >= least
        caught = near[is_own].mean()
        print(f"from {least}: {caught:.1%} of a topic's own, {near[~is_own].mean():.1%} of others")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
