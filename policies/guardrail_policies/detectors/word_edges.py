"""Where a word can start or end, in every script."""

import regex

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
"""Scripts that put no space between words, or none before a particle. For a character class."""

_SPACED_LETTER = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{UNSPACED}\u3099\u309a]]"
# Thai and Lao need a dictionary to be cut into words, but their spelling rules out many places.
_LEADING_VOWEL = r"[\u0e40-\u0e44\u0ec0-\u0ec4]"
_TRAILING_VOWEL = r"[\u0e30\u0e32\u0e45\u0eb0\u0eb2]"
_CONSONANT = r"[\u0e01-\u0e2e\u0e81-\u0eae]"
_THAI_OR_LAO = r"[\u0e01-\u0e2e\u0e30-\u0e3a\u0e40-\u0e45\u0e47-\u0e4e\u0e81-\u0ec4\u0ec8-\u0ecd]"
_INSIDE = regex.compile(
    "|".join(
        [
            rf"(?<={_SPACED_LETTER}){_SPACED_LETTER}",
            r"(?<=[\p{L}\p{M}])\p{M}",
            r"[\p{Hangul_Syllable_Type=V}\p{Hangul_Syllable_Type=T}]",  # the rest of a syllable
            r"(?<=[\u1039\u17d2])",  # the next consonant is stacked under this one
            rf"(?<={_LEADING_VOWEL})|{_TRAILING_VOWEL}",
            r"(?<=[\u0e31\u0eb1][\u0e48-\u0e4b\u0ec8-\u0ecb]?)",  # a last consonant must follow
            # One consonant alone is no word, so it belongs to the word beside it.
            rf"(?<={_THAI_OR_LAO}){_CONSONANT}(?:\u0e4c|{_LEADING_VOWEL}|(?!{_THAI_OR_LAO}))",
            rf"(?<=(?<!{_THAI_OR_LAO}){_CONSONANT}){_CONSONANT}",
        ]
    ),
    regex.VERSION1,
)


def is_inside_word(text: str, offset: int) -> bool:
    """Whether a match that starts or ends at `offset` would cut a word in two."""
    return 0 < offset < len(text) and _INSIDE.match(text, offset) is not None
