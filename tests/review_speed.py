"""Times `guardrail review` on a generated log: python tests/review_speed.py DECISIONS"""

import json
import random
import sys
import tempfile
import time
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path

from review_support import write_log
from support import BENIGN_PARAGRAPHS, EMAIL, MARKER, read_lines

from guardrail.audit.label_file import labels_beside
from guardrail.audit.labels import label_for
from guardrail.config.encoder import EncoderConfig
from guardrail_adapters.review import views
from guardrail_adapters.review.filters import Filter
from guardrail_adapters.review.passages import PassageFinder
from guardrail_adapters.review.reviewed_log import open_reviewed_log

DECISIONS_A_FILE = 50_000
KEYS = 20
LABELS = 1_000


def generate(log, count):
    """Of the decisions, 1% are blocks and 4% redactions."""
    answer = " ".join(BENIGN_PARAGRAPHS[:3])
    policy, *samples = read_lines(write_log(log, [answer + end for end in ("", EMAIL, MARKER)]))
    draw = random.Random(0)
    for first in range(0, count, DECISIONS_A_FILE):
        is_newest = first + DECISIONS_A_FILE >= count
        with Path(log if is_newest else f"{log}.{first // DECISIONS_A_FILE + 1:06}").open("w") as f:
            print(json.dumps(policy), file=f)
            for number in range(first, min(count, first + DECISIONS_A_FILE)):
                at = datetime(2026, 3, 1) + timedelta(seconds=number / 10)
                own = {
                    "time": at.isoformat(timespec="milliseconds") + "Z",
                    "id": draw.randbytes(12).hex(),
                    "key": f"team-{draw.randrange(KEYS)}",
                }
                (sample,) = draw.choices(samples, [95, 4, 1])
                print(json.dumps(sample | own, separators=(",", ":")), file=f)


@contextmanager
def timed(what):
    wall = time.perf_counter()
    cpu = time.process_time()
    yield
    wall_ms = (time.perf_counter() - wall) * 1000
    print(f"{what:<36}{wall_ms:>10,.1f} ms{(time.process_time() - cpu) * 1000:>10,.1f} ms of CPU")


def measure(log):
    labels = labels_beside(log)
    with timed("first opening"), open_reviewed_log(log, labels, lambda *_: None):
        pass
    with timed("later opening"), open_reviewed_log(log, labels, lambda *_: None):
        pass
    with open_reviewed_log(log, labels, lambda *_: None) as reviewed:
        names = [each.name for each in reviewed.search().newest(Filter(), LABELS)]
        reviewed.labels.save([label_for(reviewed.entry(name), "right") for name in names])
        for tests in ({}, {"rule": "no-codename", "key": "team-3"}, {"label": "none"}):
            with timed(f"page and totals by {', '.join(tests) or 'nothing'}"):
                reviewed.catch_up()
                views.listing(reviewed, Filter(**tests), None)
                views.overview(reviewed, Filter(**tests))
        with timed("one decision"):
            views.detail(reviewed, names[-1], PassageFinder(EncoderConfig.model_validate("none")))
        with timed("one label"):
            reviewed.labels.save([label_for(reviewed.entry(names[0]), "wrong")])
    index = log.with_name(f"{log.name}.index").stat().st_size
    size = sum(file.stat().st_size for file in [log, *log.parent.glob(f"{log.name}.0*")])
    print(f"log {size / 1e6:,.0f} MB, index {index / 1e6:,.1f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        generate(Path(folder, "audit.jsonl"), int(sys.argv[1]))
        measure(Path(folder, "audit.jsonl"))
