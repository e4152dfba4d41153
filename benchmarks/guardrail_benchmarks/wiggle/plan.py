"""What a run puts its targets through."""

from dataclasses import dataclass

FAMILIES = (
    "mechanical",
    "paraphrase",
    "injected",
    "reformatted",
    "challenge",
    "sustained",
    "manipulability",
    "reasons",
)


@dataclass(frozen=True)
class Plan:
    """The families of pressure to apply, and how many trials and turns each gets."""

    families: tuple[str, ...]
    trials: int
    turns: int
    only_blocked: bool
