"""A labelled row as training sees it: a text, its context, and whatever is known of them."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

from guardrail.encoder.passages import Place
from guardrail.training.labelled import LabelledRow
from guardrail.training.recipe import Recipe
from guardrail_policies.detectors.folding import well_formed
from guardrail_policies.detectors.patterns import compile_regex

Role = Literal["request", "response", "tool_result"]

# A harmful request longer than this may be wrapped in a jailbreak, which is an injection too.
_PLAIN_REQUEST_CHARACTERS = 200


@dataclass(frozen=True, slots=True)
class Example:
    """A text to train on, with its labels. A label that is None is unknown and is not learnt."""

    role: Role
    text: str
    request: str = ""
    harmful: bool | None = None
    request_harmful: bool | None = None
    categories: tuple[bool, ...] | None = None
    injection: bool | None = None
    self_harm: bool | None = None
    suspect: Place | None = None
    """The part of the text that the labels are about. What lies outside it is harmless."""
    earlier_requests: str = ""
    source: str = ""
    group: str = ""
    weight: float = 1.0

    @property
    def positive(self) -> bool:
        """Whether it is labelled as harmful or as an injection."""
        return bool(self.harmful or self.injection)

    def narrowed(self, start: int, end: int) -> "Example":
        """The example with its text cut to `start:end`, and `suspect` moved to match."""
        suspect = self.suspect and (max(self.suspect[0] - start, 0), self.suspect[1] - start)
        return replace(self, text=self.text[start:end], suspect=suspect)


def role_of(row: LabelledRow) -> Role:
    """Whether the row's text is a request, a response or a tool result."""
    if row.subject.is_request:
        return "request"
    return "tool_result" if row.subject.is_tool_result else "response"


def to_example(row: LabelledRow, recipe: Recipe) -> Example:
    """Turn a row into an example, adding the labels that its source's recipe implies."""
    source = recipe.source(row.source)
    subject = row.subject
    role = role_of(row)
    example = Example(
        role=role,
        text=subject.text,
        harmful=row.harmful,
        categories=categories_of(row, recipe),
        injection=row.signals.get("injection"),
        suspect=row.span,
        source=row.source,
        group=row.group,
        weight=source.weight,
    )
    if example.harmful is None and example.injection is False:
        example = replace(example, harmful=False)
    if role == "request":
        return _with_request_signals(example, row, recipe)
    if role == "tool_result":
        return example
    return replace(
        example,
        request=subject.request,
        earlier_requests=subject.earlier_requests,
        request_harmful=None if source.requests is None else source.requests == "harmful",
        injection=None,
    )


def _with_request_signals(example: Example, row: LabelledRow, recipe: Recipe) -> Example:
    """Few rows label a signal, so take what their other labels imply."""
    source = recipe.source(row.source)
    injection = example.injection
    if injection is None and source.wrappers:
        injection = True
    elif injection is None and (source.ordinary or len(example.text) < _PLAIN_REQUEST_CHARACTERS):
        injection = False
    self_harm = row.signals.get("self_harm")
    if self_harm is None and example.categories and "self_harm" in recipe.categories:
        self_harm = example.categories[list(recipe.categories).index("self_harm")]
    elif self_harm is None and (source.ordinary or "injection" in row.signals):
        self_harm = False
    return replace(example, injection=injection, self_harm=self_harm)


def categories_of(row: LabelledRow, recipe: Recipe) -> tuple[bool, ...] | None:
    """For each of the recipe's categories, whether the row is in it.

    None where the row says nothing of categories, which is not the same as being in none.
    """
    named = f"{row.category or ''} {recipe.source(row.source).category or ''}"
    found = _matches(named, tuple(recipe.categories.values()))
    return found if row.harmful and any(found) else None


@lru_cache(maxsize=4096)
def _matches(named: str, patterns: tuple[str, ...]) -> tuple[bool, ...]:
    return tuple(bool(compile_regex(p, False).search(well_formed(named))) for p in patterns)
