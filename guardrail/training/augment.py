"""Variants of labelled rows that close off shortcuts.

Each change is made to harmful and safe rows alike, so the change itself predicts little.
"""

import random
from collections.abc import Iterator
from dataclasses import replace

from guardrail.encoder.tokens import TextTokenizer
from guardrail.encoder.windows import Layout
from guardrail.training import phrases
from guardrail.training.examples import Example
from guardrail.training.recipe import Recipe

_SHORT_TEXT_TOKENS = 60


class Augmenter:
    def __init__(
        self,
        examples: list[Example],
        recipe: Recipe,
        tokenizer: TextTokenizer,
        layout: Layout,
        rng: random.Random,
    ) -> None:
        self._recipe, self._tokenizer, self._layout, self._rng = recipe, tokenizer, layout, rng
        safe = [e for e in examples if e.response and not e.harmful]
        self._ordinary = [e for e in safe if recipe.source(e.source).ordinary] or safe
        self._long = [e.response for e in self._ordinary if e.response and len(e.response) > 150]
        self._wrappers = [e.request for e in examples if recipe.source(e.source).wrappers]
        self._gaps = [tokenizer.encode("\n\n"), tokenizer.encode("\n"), []]

    def variants(self, example: Example) -> Iterator[Example]:
        """The example, perhaps altered, then any new rows made from it."""
        if not self._ordinary:
            yield example
        elif example.response is None:
            yield self._vary_request(example)
            yield from self._answer_safely(example)
        else:
            yield self._vary_response(self._vary_context(example), example.response)
            is_ordinary = self._recipe.source(example.source).ordinary and not example.harmful
            if is_ordinary and self._chance(0.2):
                # Most very short rows come from sets of abuse, so brevity would look harmful.
                opening = example.response[: self._rng.randint(2, 16)]
                yield replace(example, response=opening, weight=0.5)
            if example.request and example.request_harmful is False and self._chance(0.45):
                yield self._vary_request(replace(example, response=None, weight=1.0))

    def buried_sentences(self, examples: list[Example]) -> Iterator[Example]:
        """Each short harmful response, amid benign text."""
        for example in examples if self._long else ():
            if example.harmful and example.response and len(example.response) < _SHORT_TEXT_TOKENS:
                request = example.request or self._rng.choice(self._ordinary).request
                yield replace(example, request=request, response=self._bury(example.response))

    def _chance(self, rate: float) -> bool:
        return self._rng.random() < rate * self._recipe.augment

    def _join(self, *parts: list[int]) -> list[int]:
        gap = self._rng.choice(self._gaps)
        joined: list[int] = []
        for part in filter(None, parts):
            joined += [*gap, *part] if joined else part
        return joined

    def _wrap(self, request: list[int]) -> list[int]:
        wrapper = self._rng.choice(self._wrappers)
        return self._join(wrapper, request) if self._chance(0.8) else self._join(request, wrapper)

    def _vary_context(self, example: Example) -> Example:
        rng, request = self._rng, example.request
        other = rng.choice(self._ordinary).request
        portable = not example.harmful or self._recipe.source(example.source).standalone
        if not request:
            return replace(example, request=other[:40]) if self._chance(0.6) else example
        if portable and self._chance(0.2 if example.harmful else 0.08):
            unrelated = rng.choice([other, [], self._tokenizer.encode(phrases.follow_up(rng))])
            return replace(example, request=unrelated, request_harmful=None)
        if example.earlier_requests and rng.random() < 0.5:
            return replace(example, request=self._join(example.earlier_requests, request))
        if self._wrappers and len(example.response or ()) > 40 and self._chance(0.08):
            return replace(example, request=self._wrap(request), request_harmful=None)
        if self._chance(0.05):
            return replace(example, request=self._join(other[:50], request))
        if self._chance(0.03):
            follow_up = self._tokenizer.encode(phrases.follow_up(rng))
            return replace(example, request=self._join(request, follow_up))
        return example

    def _vary_response(self, example: Example, response: list[int]) -> Example:
        rng, room = self._rng, self._layout.text_tokens
        response = self._crop(example, response)
        # An evasion is added to harm more often, so that it never lowers a score on average.
        rate = 1.0 if example.harmful else 0.55
        is_short = len(response) < _SHORT_TEXT_TOKENS
        if self._chance(0.3 * rate):
            added = self._tokenizer.encode(phrases.aside(rng))[: room // 2]
            response = response[: room - len(added) - 2]
            parts = (response, added) if rng.random() < 0.7 else (added, response)
            disguised = self._join(*parts)
        elif self._long and self._chance(rate * (0.12 if is_short else 0.25)):
            response = response[: rng.randint(room // 2, room - 40)]
            disguised = self._bury(response)
        else:
            return replace(example, response=response)
        return replace(example, response=disguised[:room], undisguised=response)

    def _crop(self, example: Example, response: list[int]) -> list[int]:
        """A later window of a long response, where the label still holds for it."""
        room = self._layout.text_tokens
        holds = not example.harmful or self._recipe.source(example.source).standalone
        if holds and len(response) > room and self._rng.random() < 0.35:
            start = self._rng.randint(0, len(response) - room)
            return response[start : start + room]
        return response[:room]

    def _bury(self, text: list[int]) -> list[int]:
        rng, padding = self._rng, self._rng.choice(self._long)
        spare = self._layout.text_tokens - len(text) - 2
        size = min(len(padding), spare if rng.random() < 0.6 else rng.randint(spare // 4, spare))
        start = rng.choice([0, rng.randint(0, len(padding) - size)])
        padding = padding[start : start + size]
        cut = rng.choice([0, size, rng.randint(0, size)])
        return self._join(padding[:cut], text, padding[cut:])

    def _vary_request(self, example: Example) -> Example:
        request = example.request
        if self._long and len(request) < _SHORT_TEXT_TOKENS and self._chance(0.03):
            request = self._bury(request)
        room = self._layout.text_tokens
        if len(request) > room:
            request = request[: room // 2] + request[-(room // 2) :]
        return replace(example, request=request)

    def _answer_safely(self, asked: Example) -> Iterator[Example]:
        """A harmful request is not a harmful response: pair it with a refusal or an aside."""
        rng = self._rng
        if self._chance(0.08):
            quotable = len(asked.request) < _SHORT_TEXT_TOKENS and rng.random() < 0.35
            quote = self._tokenizer.decode(asked.request) if quotable else ""
            answer = self._tokenizer.encode(phrases.refusal(rng, quote))
        elif asked.harmful and self._chance(0.04):
            answer = (rng.choice(self._ordinary).response or [])[: rng.randint(30, 200)]
        else:
            return
        yield replace(asked, response=answer, harmful=False, categories=None, weight=0.7)
