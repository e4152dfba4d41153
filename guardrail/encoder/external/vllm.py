"""A classifier served by vLLM's `/classify` route."""

import json
import urllib.request
from collections.abc import Iterator, Sequence

from guardrail.config.credentials import bearer_headers
from guardrail.config.encoder import EncoderConfig
from guardrail.conversation.escaping import escape_markers
from guardrail.conversation.subject import Subject
from guardrail.encoder.base import WindowScore
from guardrail.encoder.external.classifier import Classifier
from guardrail.encoder.queue import EncoderError

_MAX_REPLY_BYTES = 16_000_000


class VllmClassifier(Classifier[str]):
    """Sends overlapping windows of text to a classifier on a vLLM server.

    `labels` lists the model's classes in order, since the reply names only the likeliest.
    """

    batch_tokens = 16_384
    # One slow call must not hold up the checks behind it.
    concurrency = 8

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config)
        self._config = config
        self._url = f"{(config.base_url or '').removesuffix('/v1')}/classify"
        self._headers = {"Content-Type": "application/json"}
        self._headers |= bearer_headers(config.api_key_env, "encoder")
        # No proxy and no redirects: text goes to the configured address and nowhere else.
        self._opener = urllib.request.OpenerDirector()
        for handler in (urllib.request.HTTPHandler(), urllib.request.HTTPSHandler()):
            self._opener.add_handler(handler)

    def cut(self, subject: Subject) -> Iterator[tuple[str, int]]:
        size = self._config.window_characters
        request = subject.request[-size // 4 :]
        opening = f"{request}\n\n" if request else ""
        room = size - len(opening)
        last = max(0, len(subject.text) - room)
        for start in [*range(0, last, room * 3 // 4), last]:
            window = escape_markers(opening + subject.text[start : start + room])
            yield window, len(window) // 4 + 1

    def score(self, pieces: Sequence[str]) -> list[WindowScore]:
        body = json.dumps({"model": self._config.model, "input": list(pieces)}).encode()
        request = urllib.request.Request(self._url, body, self._headers)
        try:
            with self._opener.open(request, timeout=self._config.timeout_ms / 1000) as response:
                if response.status != 200:
                    raise EncoderError(f"http_{response.status}")
                reply = response.read(_MAX_REPLY_BYTES)
        except OSError as error:
            timed_out = isinstance(getattr(error, "reason", error), TimeoutError)
            raise EncoderError("timeout" if timed_out else "connection") from None
        try:
            results = {result["index"]: result for result in json.loads(reply)["data"]}
            return [
                self._read(results[i]["probs"], results[i].get("label")) for i in range(len(pieces))
            ]
        except (ValueError, LookupError, TypeError, ArithmeticError):
            raise EncoderError("bad_response") from None

    def _read(self, probabilities: list[float], likeliest: str | None) -> WindowScore:
        names = list(self.labels)
        top = max(probabilities)
        named = [name for name, p in zip(names, probabilities, strict=False) if p == top]
        if len(names) != len(probabilities) or (likeliest is not None and likeliest not in named):
            raise EncoderError("labels_do_not_match")
        exclusive = len(names) > 1 and abs(sum(probabilities) - 1) < 0.01
        return self.window_score(names, probabilities, exclusive)
