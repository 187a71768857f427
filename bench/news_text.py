"""Invented text that compresses about as English prose does: to two fifths, with zlib."""

from itertools import accumulate
from random import Random

_COMMON = "the of to and a in that is for on said was with at by as it from has have be after but not were".split()  # noqa: SIM905
_STARTS = "b c d f g h l m n p r s t w st tr pr ch sh br gr".split()  # noqa: SIM905
_ENDINGS = ["", "", "", "s", "s", "ed", "ing", "er", "ion", "ly", "al", "ent"]
_VOCABULARY = 8000


def _word(chance: Random) -> str:
    syllables = (chance.choice(_STARTS) + chance.choice("aeeiou") for _ in range(chance.choice((1, 2, 2))))
    return "".join(syllables) + chance.choice("nrstld") + chance.choice(_ENDINGS)


_chance = Random(0)
_WORDS = _COMMON + sorted(
    (_word(_chance) for _ in range(_VOCABULARY)), key=lambda word: len(word) + _chance.gauss(0, 3)
)
_BY_ZIPF = list(accumulate(1 / rank for rank in range(2, len(_WORDS) + 2)))


def sentence(chance: Random, words: int) -> str:
    return " ".join(chance.choices(_WORDS, cum_weights=_BY_ZIPF, k=words)).capitalize() + "."
