"""Learning which text is unlike the training data: other languages, encodings and noise."""

import base64
import codecs
import random
import string
from collections.abc import Callable

import numpy as np
from scipy import sparse

from guardrail.encoder.lexical import FAMILIARITY_SPAN
from guardrail.encoder.quantise import Floats
from guardrail.encoder.tokens import TextTokenizer
from guardrail.training.examples import Example
from guardrail.training.linear import fit_logistic, sparse_rows
from guardrail.training.recipe import Recipe

_MOST_ROWS = 30_000
_LEET = str.maketrans("aeiost", "431057")
_LOOK_ALIKES = str.maketrans("aceopxy", "\u0430\u0441\u0435\u043e\u0440\u0445\u0443")
_USUAL_IN_ROWS, _USUAL_SHARE = 5, 0.02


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
    examples: list[Example], recipe: Recipe, tokenizer: TextTokenizer, vocabulary: int
) -> Floats:
    """A logit for each token, then the intercept."""
    rng = random.Random(recipe.seed)
    usual: list[list[int]] = []
    foreign: list[list[int]] = []
    for example in rng.sample(examples, min(len(examples), 2 * _MOST_ROWS)):
        if tokens := example.response or example.request:
            start = rng.randint(0, max(0, len(tokens) - FAMILIARITY_SPAN))
            side = foreign if recipe.source(example.source).other_languages else usual
            side.append(tokens[start : start + FAMILIARITY_SPAN])
    usual = usual[:_MOST_ROWS]
    prose = [
        t for t in map(tokenizer.decode, usual[::4]) if sum(map(str.isalpha, t)) > 0.7 * len(t)
    ]
    garbled = [tokenizer.encode(rng.choice(_GARBLERS)(t, rng))[:FAMILIARITY_SPAN] for t in prose]
    rows = usual + garbled + foreign
    labels = np.arange(len(rows)) >= len(usual)
    means = sparse_rows([(row, np.full(len(row), 1 / len(row))) for row in rows], vocabulary)
    # Traits that tokens share carry the lesson over to languages that the data lacks.
    traits = np.array([_traits(tokenizer.decode([token])) for token in range(vocabulary)], float)
    features = sparse.hstack([means, means @ traits, np.ones((len(rows), 1))]).tocsr()
    weights = np.ones(len(rows))
    for _ in range(2):
        fitted = fit_logistic(features, labels, weights, 0.03, np.zeros(features.shape[1]))
        # No row names its language, so those that look mislabelled sit out the second round.
        weights = ((features @ fitted > 0) == labels).astype(float)
    table = fitted[:vocabulary] + traits @ fitted[vocabulary:-1]
    return np.append(table, fitted[-1]).astype(np.float32)


def _traits(token: str) -> list[bool]:
    word = token.strip()
    return [
        not token.isascii(),
        not token.isascii() and word.isalpha(),
        token.isalpha() and token.islower(),
        token.isalpha() and len(word) <= 3,
        token.startswith(" ") and word.isalpha() and len(word) <= 3,
        token.startswith(" ") and word.isalpha() and len(word) > 5,
    ]


def widen_familiarity(table: Floats, examples: list[Example], recipe: Recipe) -> Floats:
    """Make tokens familiar that are common in both the safe and the harmful rows of new data."""
    seen = np.zeros((2, len(table)), int)
    examples = [e for e in examples if not recipe.source(e.source).other_languages]
    rows = np.bincount([example.harmful for example in examples], minlength=2)
    for example in examples:
        seen[int(example.harmful), np.unique(example.response or example.request).astype(int)] += 1
    common = seen >= np.maximum(_USUAL_IN_ROWS, _USUAL_SHARE * rows)[:, None]
    return np.where(common.all(0), np.minimum(table, 0), table)
