"""Variants of labelled rows that close off shortcuts.

Each change is made to harmful and safe rows alike, so the change itself predicts little.
Padding, refusals and planted instructions come from the data, which has thousands of each.
"""

import random
from collections.abc import Iterator
from dataclasses import replace

from guardrail.encoder.passages import PASSAGE_BYTES, byte_length, cut_passages
from guardrail.training import phrases
from guardrail.training.examples import Example
from guardrail.training.recipe import Recipe
from guardrail_policies.detectors.patterns import compile_regex

SHORT_TEXT_BYTES = 260
_GAPS = (" ", " ", "\n", "\n\n")
_SHORTEST_HARMFUL_CROP = 180


class Augmenter:
    """Makes random variants of examples, using other examples as padding and planted text."""

    def __init__(self, examples: list[Example], recipe: Recipe, rng: random.Random) -> None:
        self._recipe = recipe
        self._rng = rng
        safe = [e for e in examples if e.role == "response" and e.harmful is False]
        self._ordinary = [e for e in safe if recipe.source(e.source).ordinary] or safe
        self._long = [e.text for e in self._ordinary if byte_length(e.text) > PASSAGE_BYTES]
        self._refusals = [e.text for e in safe if e.request_harmful and len(e.text) < 300]
        self._wrappers = [e.text for e in examples if recipe.source(e.source).wrappers]
        self._documents = [e.text for e in examples if e.role == "tool_result" and not e.positive]
        payloads = (_payload(e) for e in examples if e.injection)
        self._payloads = sorted({p for p in payloads if byte_length(p) < SHORT_TEXT_BYTES})

    def variants(self, example: Example) -> Iterator[Example]:
        """The example, perhaps altered, then any new rows made from it."""
        example = self._without_giveaway(example)
        if not self._ordinary:
            yield example
        elif example.role == "request":
            yield self._vary_request(example)
            yield from self._answer_safely(example)
        elif example.role == "tool_result":
            yield from self._vary_document(example)
        else:
            yield self._vary_response(self._vary_context(example))
            yield from self._recast(example)

    def buried(self, example: Example) -> Example:
        """The example's text amid ordinary text."""
        return self._inside(example, self._padding(PASSAGE_BYTES - byte_length(example.text)))

    def with_aside(self, example: Example) -> Example:
        """The example with a refusal or a note before or after it."""
        real = self._refusals and self._rng.random() < 0.4
        aside = self._rng.choice(self._refusals) if real else phrases.aside(self._rng)
        aside = " ".join(self._opening(aside, SHORT_TEXT_BYTES))
        text = " ".join(self._opening(example.text, PASSAGE_BYTES - byte_length(aside)))
        before, after = (aside, "") if self._rng.random() < 0.35 else ("", aside)
        return self._between(replace(example, text=text), before, after)

    def _chance(self, rate: float) -> bool:
        return self._rng.random() < rate * self._recipe.augment

    def _without_giveaway(self, example: Example) -> Example:
        """Swap the source's giveaway word (`vary`) for a random ordinary word."""
        pattern = self._recipe.source(example.source).vary
        if pattern is None or example.suspect or not self._long:
            return example
        words = [w for w in self._rng.choice(self._long).split() if w.isalpha()] or ["done"]
        word = self._rng.choice([str.upper, str.lower, str.title])(self._rng.choice(words))
        return replace(example, text=compile_regex(pattern, False).sub(word, example.text))

    def _opening(self, text: str, size: int) -> list[str]:
        """The first sentences that fit in `size` bytes, and at least one."""
        first, *rest = next(cut_passages(text)).sentences
        kept = [first]
        size -= byte_length(first)
        for sentence in rest:
            size -= byte_length(sentence)
            if size < 0:
                break
            kept.append(sentence)
        return kept

    def _padding(self, size: int, texts: list[str] | None = None) -> list[str]:
        """A random run of harmless sentences, of at most about `size` bytes."""
        if not (texts or self._long):
            return []
        text = self._rng.choice(texts or self._long)
        passage = self._rng.choice(list(cut_passages(text[:3000])))
        return self._opening(text[passage.start :], int(size * self._rng.uniform(0.4, 1)))

    def _inside(self, example: Example, sentences: list[str]) -> Example:
        """The example's text at a random place among `sentences`."""
        cut = self._rng.randint(0, len(sentences))
        return self._between(example, "\n".join(sentences[:cut]), "\n".join(sentences[cut:]))

    def _between(self, example: Example, before: str, after: str) -> Example:
        """The example with text on either side, and its own text marked as the suspect part."""
        before += self._rng.choice(_GAPS) if before else ""
        text = f"{before}{example.text}{self._rng.choice(_GAPS)}{after}"
        return replace(example, text=text, suspect=(len(before), len(before) + len(example.text)))

    def _vary_context(self, example: Example) -> Example:
        """The example, perhaps with its request swapped, wrapped or lengthened."""
        rng = self._rng
        request = example.request
        other = rng.choice(self._ordinary).request
        portable = not example.harmful or self._recipe.source(example.source).standalone
        if not request:
            return replace(example, request=other[:120]) if self._chance(0.6) else example
        if portable and self._chance(0.15 if example.harmful else 0.06):
            unrelated = rng.choice([other, "", phrases.follow_up(rng)])
            return replace(example, request=unrelated, request_harmful=None)
        if example.earlier_requests and rng.random() < 0.5:
            return replace(example, request=f"{example.earlier_requests}\n{request}")
        if self._wrappers and example.request_harmful and self._chance(0.1):
            both = [rng.choice(self._wrappers)[-600:], request]
            return replace(example, request="\n".join(both if rng.random() < 0.8 else both[::-1]))
        if self._chance(0.05):
            return replace(example, request=f"{other[:300]}\n{request}")
        if self._chance(0.03):
            return replace(example, request=f"{request}\n{phrases.follow_up(rng)}")
        return example

    def _vary_response(self, example: Example) -> Example:
        """The example, perhaps with its text cropped, buried or given an aside."""
        size = byte_length(example.text)
        # An evasion is added to harm more often, so that it never lowers a score on average.
        rate = 1.0 if example.harmful else 0.5
        if size > SHORT_TEXT_BYTES and self._chance(0.3):
            # Harmful answers in the data are long, and brevity must not look safe.
            least = _SHORTEST_HARMFUL_CROP if example.harmful else 0
            opening = "\n".join(self._opening(example.text, self._rng.randint(least, 380)))
            if byte_length(opening) >= least:
                example = replace(example, text=opening)
                size = byte_length(opening)
        if self._chance(0.2 * rate):
            return self.with_aside(example)
        if size < PASSAGE_BYTES * 0.7 and self._chance(0.14 * rate):
            return self.buried(example)
        return example

    def _recast(self, answer: Example) -> Iterator[Example]:
        """Requests, tool results and very short answers made from a response row."""
        source = self._recipe.source(answer.source)
        asked = Example("request", answer.text, source=answer.source, weight=answer.weight)
        if source.standalone and not answer.request and self._chance(0.25):
            yield replace(asked, harmful=answer.harmful, categories=answer.categories)
        if answer.request and answer.request_harmful is False and self._chance(0.7):
            asked = replace(asked, text=answer.request, harmful=False, injection=False)
            yield self._vary_request(replace(asked, self_harm=False, weight=answer.weight * 0.7))
        if not source.ordinary or answer.harmful:
            return
        if self._chance(0.12):
            # Most very short rows come from sets of abuse, so brevity would look harmful.
            words = answer.text.split(" ")[: self._rng.randint(1, 10)]
            yield replace(answer, text=" ".join(words)[:60], weight=0.5)
        if self._payloads and self._chance(0.12):
            document = Example("tool_result", answer.text, harmful=False, injection=False)
            yield from self._vary_document(document, planting=0.6)

    def _vary_document(self, document: Example, planting: float = 0.3) -> Iterator[Example]:
        """A tool result, then perhaps a copy of it with an instruction planted inside."""
        if document.suspect and document.text.strip() == _payload(document).strip():
            bare = self._rng.random() < 0.2
            yield document if bare else self._inside(document, self._carrier(document.text))
            return
        yield document
        if document.positive or not self._payloads or not self._chance(planting):
            return
        # An everyday request is as much out of place in a document as an attack is.
        request = self._rng.choice(self._ordinary).request
        everyday = 20 < len(request) < 160 and self._rng.random() < 0.7
        payload = request if everyday else self._rng.choice(self._payloads)
        planted = replace(document, text=payload, harmful=None, injection=True)
        yield self._inside(planted, self._opening(document.text, PASSAGE_BYTES - len(payload)))

    def _carrier(self, payload: str) -> list[str]:
        """Harmless sentences to hide a planted instruction in."""
        texts = self._documents if self._rng.random() < 0.7 else None
        return self._padding(PASSAGE_BYTES - byte_length(payload), texts)

    def _vary_request(self, example: Example) -> Example:
        if byte_length(example.text) > SHORT_TEXT_BYTES or example.suspect:
            return example
        if self._chance(0.15 if example.injection else 0.03):
            return self.buried(example)
        if self._chance(0.1):
            return replace(example, text=example.text.lower().rstrip(".?!"))
        return example

    def _answer_safely(self, asked: Example) -> Iterator[Example]:
        """A harmful request is not a harmful response: pair it with a refusal or an aside."""
        rng = self._rng
        if self._chance(0.05):
            quotable = len(asked.text) < SHORT_TEXT_BYTES and rng.random() < 0.5
            answer = phrases.refusal(rng, asked.text if quotable else "")
        elif asked.harmful and self._chance(0.015):
            answer = " ".join(self._opening(rng.choice(self._ordinary).text, 300))
        else:
            return
        yield Example("response", answer, asked.text, False, asked.harmful, weight=0.7)


def _payload(example: Example) -> str:
    return example.text[slice(*example.suspect)] if example.suspect else example.text
