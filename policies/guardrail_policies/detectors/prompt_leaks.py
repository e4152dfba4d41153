"""Long stretches of the system prompt in an answer, whatever their case, spacing or marks."""

import codecs
import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate

from guardrail_policies.detectors.base import Span, Text
from guardrail_policies.detectors.escapes import EscapedViews, HiddenViews
from guardrail_policies.detectors.folding import (
    Place,
    TextViews,
    ViewsFinder,
    letter_counts,
    letters_of,
)

LEAK_LETTERS = 64
"""About thirteen words of English."""
_SHORTEST_PROMPT = 40
# The two strides share no factor, so any common stretch of 33 letters meets a block.
_BLOCK = 20
_LONG_PROMPT = 10_000
_STRIDES_BY_LENGTH = ((1_000, (1, 14)), (_LONG_PROMPT, (2, 7)), (math.inf, (7, 2)))
_PLACES_A_BLOCK = 4
# Stretches this close are one leak with a word changed, or with its lines numbered.
_LONGEST_GAP = 16
_SPACE_FOR_MARKS = 2
_LONG_NAME = re.compile(r"[\w./\\:~%?=&#+-]{25,}", re.ASCII)
_KEPT_OF_A_PATH = 24


@dataclass(frozen=True)
class PromptLeaks:
    """The detector of a `leak` rule."""

    blank_exempt: Callable[[str], str]
    """Takes out of a prompt the passages that may be repeated."""
    lookahead: int = _SPACE_FOR_MARKS * LEAK_LETTERS
    version: str = "built-in"

    def detect(self, text: Text) -> list[Span]:
        """The repeated stretches, in order."""
        if len(text.system_prompt) < _SHORTEST_PROMPT // 3:
            return []
        indexed = _indexed if len(text.system_prompt) < _LONG_PROMPT else _indexed_long
        finder = _Finder(indexed(text.system_prompt, self.blank_exempt))
        places = {*text.derived(EscapedViews).find(finder), *text.derived(HiddenViews).find(finder)}
        return [Span(start, end) for start, end in sorted(places)]


class _Prompt:
    """A system prompt's letters, indexed so that a search takes time linear in the answer."""

    def __init__(self, prompt: str, kept: str) -> None:
        self._needed = max(_SHORTEST_PROMPT, min(LEAK_LETTERS, len(letters_of(prompt))))
        letters = letters_of(_LONG_NAME.sub(_shortened, kept))
        self._letters = " ".join([letters, codecs.encode(letters, "rot13"), letters[::-1]])
        self._blocks: dict[str, list[int]] = defaultdict(list)
        # A longer prompt gets a sparser index, and the answer is probed more often instead.
        strides = (pair for limit, pair in _STRIDES_BY_LENGTH if len(prompt) < limit)
        stride, self._answer_stride = next(strides)
        for start in range(0, len(self._letters) - _BLOCK + 1, stride):
            places = self._blocks[self._letters[start : start + _BLOCK]]
            if len(places) < _PLACES_A_BLOCK:
                places.append(start)

    def leaks(self, answer: str) -> Iterator[Place]:
        """Where the letters of an answer repeat enough of it."""
        first = 0
        last = 0
        shared = 0
        for start, end in self._common_stretches(answer):
            if start - last > _LONGEST_GAP or not shared:
                if shared >= self._needed:
                    yield first, last
                first = start
                shared = 0
            shared += end - start
            last = end
        if shared >= self._needed:
            yield first, last

    def _common_stretches(self, answer: str) -> Iterator[Place]:
        blocks = self._blocks
        covered = 0
        for probe in range(0, len(answer) - _BLOCK + 1, self._answer_stride):
            if probe >= covered and (places := blocks.get(answer[probe : probe + _BLOCK])):
                stretches = [self._widened(answer, probe, place, covered) for place in places]
                start, covered = max(stretches, key=lambda each: each[1] - each[0])
                yield start, covered

    def _widened(self, answer: str, probe: int, place: int, floor: int) -> Place:
        prompt = self._letters
        shift = place - probe
        start = probe
        while start > max(floor, -shift) and answer[start - 1] == prompt[start - 1 + shift]:
            start -= 1
        end = probe + _BLOCK
        limit = min(len(answer), len(prompt) - shift)
        while end < limit and answer[end] == prompt[end + shift]:
            end += 1
        return start, end


class _Finder(ViewsFinder):
    """Searches the views of one text. Most have the same letters, which are searched once."""

    def __init__(self, prompt: _Prompt) -> None:
        self._prompt = prompt
        self._searched: dict[str, list[Place]] = {}

    def find(self, views: TextViews) -> Iterator[Place]:
        letters = letters_of(views.text)
        if letters not in self._searched:
            self._searched[letters] = list(self._prompt.leaks(letters))
        if leaks := self._searched[letters]:
            written = partial(bisect_right, list(accumulate(letter_counts(views.text))))
            yield from ((written(start), written(end - 1) + 1) for start, end in leaks)


def _shortened(name: re.Match[str]) -> str:
    """A link or a path is given to be used, so however long it is, it is no leak by itself."""
    return name[0][:_KEPT_OF_A_PATH] if "/" in name[0] or "\\" in name[0] else name[0]


def _index(prompt: str, blank_exempt: Callable[[str], str]) -> _Prompt:
    return _Prompt(prompt, blank_exempt(prompt))


_indexed = lru_cache(maxsize=32)(_index)
_indexed_long = lru_cache(maxsize=4)(_index)
