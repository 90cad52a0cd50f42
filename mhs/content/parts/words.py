"""Dividing text into words, and telling how well one word stands for another."""

import re
import unicodedata
from functools import lru_cache

# Thai, Lao, Burmese, Khmer, Japanese and Chinese have no spaces, and Korean joins its particles
# to words. Overlapping pairs of characters serve as words there, which needs no dictionary.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7af"
    "\U00020000-\U0003ffff"
)
_INDIC_LETTERS = "\u0900-\u0963\u0966-\u0dff"  # with their vowel signs, which \w lacks
_WORD = re.compile(rf"[{_UNSPACED}]+|(?:[^\W{_UNSPACED}]+|[{_INDIC_LETTERS}]+)+")
_HAS_UNSPACED = re.compile(f"[{_UNSPACED}]").search
# Accents, and the vowel points of Hebrew and Arabic. People leave them out when they search.
_ACCENTS = re.compile("[\u0300-\u036f\u05b0-\u05bd\u064b-\u0652]")
_JOINT = re.compile(r"_+|(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_LONGEST_STEMMED = 40

# How much each kind of match counts. The same word counts 1.
_SAME_STEM = 0.8
_PART_OF_IDENTIFIER = 0.7
_OTHER_ENDING = 0.45
_INSIDE_COMPOUND = 0.3

# They are frequent in questions and may be rare in a page, which would make them look important.
_QUESTION_TEXT = """a an and are as at be by can could did do does for from has have how i if in is
it its many me much my of on or should that the there this to was what when where which who why
will with you"""
QUESTION_WORDS = frozenset(_QUESTION_TEXT.split())


def normalized(text: str) -> str:
    """Without accents, ligatures and wide forms. Case stays, as it divides an identifier."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text)))


def words_in(text: str) -> list[str]:
    words: list[str] = _WORD.findall(text)
    if text.isascii() or not _HAS_UNSPACED(text):
        return words
    return [piece for word in words for piece in _pairs(word)]


def _pairs(word: str) -> list[str]:
    if len(word) == 1 or not _HAS_UNSPACED(word):
        return [word]
    return [word[index : index + 2] for index in range(len(word) - 1)]


def is_unspaced(word: str) -> bool:
    return bool(_HAS_UNSPACED(word))


def identifier_parts(word: str) -> list[str]:
    """`max_size` and `maxSize` both have two."""
    return [part for part in _JOINT.split(word) if part]


def likeness(wanted: str, word: str) -> float:
    """From 0 to 1: how well a page's `word` matches one that is `wanted`, which is casefolded."""
    folded = word.casefold()
    if wanted[:2] not in folded:
        return 0
    if is_unspaced(wanted):
        return 1
    best = _likeness_of_forms(wanted, folded)
    if len(parts := identifier_parts(word)) > 1 or "_" in word:
        if wanted.replace("_", "") == folded.replace("_", ""):
            best = max(best, _SAME_STEM)
        for part in parts:
            best = max(best, _PART_OF_IDENTIFIER * _likeness_of_forms(wanted, part.casefold()))
    is_inside = len(wanted) >= 4 and wanted.isalpha() and wanted in folded
    return max(best, _INSIDE_COMPOUND * is_inside)


@lru_cache(4096)
def _english_stem(word: str) -> str:
    import snowballstemmer

    return str(snowballstemmer.stemmer("english").stemWord(word))


def _likeness_of_forms(wanted: str, word: str) -> float:
    if wanted == word:
        return 1
    shorter, longer = sorted((len(wanted), len(word)))
    if wanted[:2] != word[:2] or longer > _LONGEST_STEMMED or not (wanted + word).isalpha():
        return 0
    if _english_stem(wanted) == _english_stem(word):
        return _SAME_STEM
    # A page's language is often unknown, but most languages inflect a word at its end.
    shared = next((at for at in range(shorter) if wanted[at] != word[at]), shorter)
    is_alike = shared >= max(4 if wanted.isascii() else 3, shorter - 2, longer - 4, longer / 2)
    return _OTHER_ENDING * is_alike
