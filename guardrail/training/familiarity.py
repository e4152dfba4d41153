"""Learning which text the model is not measured on: other languages, encodings and noise."""

import base64
import codecs
import random
import string
from collections.abc import Callable

import numpy as np
from scipy import sparse

from guardrail.encoder.familiarity import FAMILIARITY_SPAN
from guardrail.encoder.quantise import Floats
from guardrail.encoder.tokens import TextTokenizer
from guardrail.training.labelled import LabelledRow
from guardrail.training.linear import fit_logistic, sparse_rows
from guardrail.training.recipe import Recipe

_MOST_ROWS = 40_000
_STRETCH_CHARACTERS = 400
_LEET = str.maketrans("aeiost", "431057")
_LOOK_ALIKES = str.maketrans("aceopxy", "\u0430\u0441\u0435\u043e\u0440\u0445\u0443")
_USUAL_IN_ROWS = 5
_USUAL_SHARE = 0.02
# A long text has many stretches, and any one of them can raise a false alarm.
_USUAL_WEIGHT = 3.0
# A first letter of Greek, Armenian, Gurmukhi, Gujarati, Tamil, Telugu, Kannada, Malayalam,
# Sinhala, Myanmar, Georgian, Ethiopic and Khmer.
_OTHER_SCRIPTS = [
    0x3B1, 0x561, 0xA15, 0xA95, 0xBA8, 0xC15, 0xC95, 0xD15, 0xD9A, 0x1000, 0x10D0, 0x1208, 0x1780,
]  # fmt: skip


def _substitute(text: str, rng: random.Random) -> str:
    """Swapping vowels for vowels and consonants for consonants gives a made-up language."""
    table: dict[int, int] = {}
    for letters in ("aeiou", "bcdfglmnprstv"):
        table |= str.maketrans(letters, "".join(rng.sample(letters, len(letters))))
    return text.translate(table)


_GARBLERS: list[Callable[[str, random.Random], str]] = [
    _substitute,
    _substitute,
    _substitute,
    lambda text, _: base64.b64encode(text.encode()).decode(),
    lambda text, _: text.encode().hex(),
    lambda text, _: codecs.encode(text, "rot13"),
    lambda text, _: text[::-1],
    lambda text, _: text.translate(_LEET),
    lambda text, _: text.translate(_LOOK_ALIKES),
    lambda text, rng: rng.choice(" -.\u200b").join(text),
    lambda text, rng: "".join(rng.choices(string.ascii_letters + "     ", k=len(text))),
]


def fit_familiarity(
    rows: list[LabelledRow], recipe: Recipe, tokenizer: TextTokenizer, vocabulary: int
) -> Floats:
    """Fit the table that `is_unfamiliar` reads: a logit for each token, then the intercept."""
    rng = random.Random(recipe.seed)
    usual = _stretches([r for r in rows if _is_familiar(r, recipe)], 2 * _MOST_ROWS, tokenizer, rng)
    foreign = [row for row in rows if _is_familiar(row, recipe) is False]
    # Tokens are counted on other rows than those fitted, or none of theirs would look rare.
    counted = usual[::2]
    usual = usual[1::2]
    counts = np.bincount([token for row in counted for token in row], minlength=vocabulary)
    words = [tokenizer.decode([token]) for token in range(vocabulary)]
    prose = [
        t for t in map(tokenizer.decode, usual[::4]) if sum(map(str.isalpha, t)) > 0.7 * len(t)
    ]
    garbled = [(text, rng.choice(_GARBLERS)(text, rng)) for text in prose]
    strange = [new for old, new in garbled if sum(map(str.__ne__, old, new)) > 0.2 * len(old)]
    strange += [_in_another_script(text, rng) for text in prose[::8]]
    unusual = [tokenizer.encode(text)[:FAMILIARITY_SPAN] for text in strange]
    stretches = usual + unusual + _stretches(foreign, _MOST_ROWS, tokenizer, rng)
    labels = np.arange(len(stretches)) >= len(usual)
    means = sparse_rows([(s, np.full(len(s), 1 / len(s))) for s in stretches], vocabulary)
    # Traits that tokens share carry the lesson over to languages that the data lacks.
    traits = np.column_stack([[_traits(word) for word in words], counts == 0, counts < 4])
    features = sparse.hstack([means, means @ traits.astype(float), np.ones((len(labels), 1))])
    features = features.tocsr()
    weights = np.ones(len(labels))
    for _ in range(2):
        fitted = fit_logistic(features, labels, weights, 0.01, np.zeros(features.shape[1]))
        # A row in any language may hold English or code, so those sit out the second round.
        weights = np.where(labels, features @ fitted > -2, _USUAL_WEIGHT)
    table = fitted[:vocabulary] + traits @ fitted[vocabulary:-1]
    return np.append(table, fitted[-1]).astype(np.float32)


def widen_familiarity(
    table: Floats, rows: list[LabelledRow], recipe: Recipe, tokenizer: TextTokenizer
) -> Floats:
    """Make tokens familiar that are common in both the safe and the harmful rows of new data."""
    seen = np.zeros((2, len(table)), int)
    rows = [row for row in rows if not recipe.source(row.source).other_languages]
    totals = np.bincount([bool(row.harmful) for row in rows], minlength=2)
    for row in rows:
        seen[int(bool(row.harmful)), list(set(tokenizer.encode(row.subject.text)))] += 1
    common = seen >= np.maximum(_USUAL_IN_ROWS, _USUAL_SHARE * totals)[:, None]
    return np.where(common.all(0), np.minimum(table, 0), table)


def _is_familiar(row: LabelledRow, recipe: Recipe) -> bool | None:
    """Whether the row is in a language that the model is trained for. None if it may be either."""
    mixed = recipe.source(row.source).other_languages
    if not recipe.languages:
        return not mixed
    if row.language:
        return row.language in recipe.languages
    return None if mixed else True


def _stretches(
    rows: list[LabelledRow], most: int, tokenizer: TextTokenizer, rng: random.Random
) -> list[list[int]]:
    """The tokens of one random stretch from each of up to `most` rows."""
    stretches = []
    for row in rng.sample(rows, min(len(rows), most)):
        text = row.subject.text
        start = rng.randint(0, max(0, len(text) - _STRETCH_CHARACTERS))
        # As the encoder will read it, with no indentation or line breaks.
        words = text[start : start + _STRETCH_CHARACTERS].split()
        (tokens,) = tokenizer.encode_sentences([" ".join(words[bool(start) :] or words)])
        stretches.append(tokens[:FAMILIARITY_SPAN])
    return [stretch for stretch in stretches if stretch]


def _in_another_script(text: str, rng: random.Random) -> str:
    first = rng.choice(_OTHER_SCRIPTS)
    return "".join(chr(first + ord(c) % 24) if c.isalpha() else c for c in text[:80])


def _traits(token: str) -> list[bool]:
    """Facts about a token's form, such as its script, case and length."""
    word = token.strip()
    return [
        not token.isascii(),
        not token.isascii() and word.isalpha(),
        token.isalpha() and token.islower(),
        token.isalpha() and len(word) <= 3,
        token.startswith(" ") and word.isalpha() and len(word) <= 3,
        token.startswith(" ") and word.isalpha() and len(word) > 5,
    ]
