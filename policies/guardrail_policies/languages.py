"""Texts that a policy gives in several languages, and the choice among them."""

from collections.abc import Collection, Iterable
from functools import cache
from typing import Annotated, Any

from pydantic import WrapValidator

_FALLBACKS = ("default", "en")
_SAMPLE_CHARACTERS = 400
# A short text is ranked with little confidence, and often behind a close relative of its language.
_LEAST_CHANCE = 0.03
_LEAST_SHARE_OF_BEST = 0.4


def _usable(texts: Any, _: Any) -> str | dict[str, str]:
    if isinstance(texts, str):
        return texts
    if not isinstance(texts, dict) or not all(isinstance(own, str) for own in texts.values()):
        raise ValueError("should be a text, or a text for each language")
    if False in texts:
        raise ValueError("put the code `no` in quotes")
    if texts.keys().isdisjoint(_FALLBACKS):
        raise ValueError("needs `default` or `en`, for a conversation in any other language")
    for code in texts.keys() - {"default", *_identifier().nb_classes}:
        raise ValueError(f"{code!r} is not a language that can be told; write a code such as `pt`")
    return texts


Wording = Annotated[str | dict[str, str], WrapValidator(_usable)]
"""One text, or a text for each language's code."""


def worded(texts: str | dict[str, str], language: str | None) -> str:
    """The text for a language, or the one for any other."""
    if isinstance(texts, str):
        return texts
    return next(texts[code] for code in (language, *_FALLBACKS) if code in texts)


def language_of(texts: Iterable[str], among: Collection[str]) -> str | None:
    """Which of these languages the first text that shows its own is in. None for any other."""
    for text in texts:
        sample = text[-_SAMPLE_CHARACTERS:].encode(errors="replace")
        ranked = _identifier().rank(sample)
        _, best = ranked[0]
        if best >= 2 * _LEAST_CHANCE:
            least = max(_LEAST_CHANCE, _LEAST_SHARE_OF_BEST * best)
            return next(
                (code for code, chance in ranked if chance >= least and code in among), None
            )
    return None


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
