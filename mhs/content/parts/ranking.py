"""How well each block of a text matches a query.

It is BM25F: a word counts for more the rarer it is in this text, and each repeat adds less. Besides
a block's own words, those of its titles, its table's header and its neighbours count. So
"run timeout" finds the paragraph on `timeout` in the definition of `run`, which may not say "run".
"""

import math
import re
from collections import defaultdict
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from mhs.content.markdown import Span
from mhs.content.parts.layout import DEFINITION_LEVEL, LONGEST_TERM, Block, Layout, Section
from mhs.content.parts.words import (
    QUESTION_WORDS,
    identifier_parts,
    is_unspaced,
    likeness,
    normalized,
    words_in,
)

_MOST_TERMS = 64
_SATURATION = 0.8  # BM25's k1
_LENGTH_MATTERS = 0.4  # BM25's b
_USUAL_WORDS = 40  # in a block
_QUESTION_WORD = 0.1  # the weight of such a term, against 1 for others

# What a word counts for in each place, against 1 in the block itself.
_IN_NAME = 2.0  # in a heading, or in a signature before its parameters
_IN_OUTER_NAME = 0.5
_IN_PARAMETERS = 0.15
_IN_HEADER = 0.5
_IN_FIRST_CELL = 1.5  # on top, as this cell names its row
_IN_NEIGHBOUR = 0.15
_IN_LINE_ABOVE = 0.6  # if that is short, like a term or a question that the block answers

_PHRASE = 0.5  # the bonus for two words that follow each other as they do in the query
_LOOSE_PHRASE = 0.3  # the share of it for two that are only near each other
_IN_CODE = 0.8  # an example uses a name, and prose explains it
_IN_CONTENTS = 0.5  # a table of contents only repeats headings

_SYMBOL = re.compile(r"[!-/:-@\[-^{-~]")
_CONTENTS_LINE = re.compile(r"(?:\. ?){8}|\A[\s*+\d.-]*\[[^\]]*\]\s*\Z")

Counts = dict[int, float]  # by a term's number: how often it occurs, in perfect matches
Phrases = dict[tuple[int, int], float]  # by two terms' numbers


class Ranking(NamedTuple):
    scores: dict[int, float]  # by the number of each block that matches
    absent: list[str]  # the query's words that no block has in any form


class _Query:
    """Its terms are its words, and then its literals, such as `%j`, `--force` or `os.path`."""

    def __init__(self, query: str, vocabulary: set[str]) -> None:
        known = {word.casefold() for word in vocabulary}
        words = []
        for word in words_in(query):
            parts = identifier_parts(word)
            words += [word] if word.casefold() in known or len(parts) < 2 else [word, *parts]
        self.words = list(dict.fromkeys(word.casefold() for word in words))[:_MOST_TERMS]
        chunks = (chunk.strip("\"'`,;").rstrip("?.:").removesuffix("()") for chunk in query.split())
        literals = [chunk for chunk in chunks if _SYMBOL.search(chunk) and not is_unspaced(chunk)]
        self._literals = list(dict.fromkeys(literals))[:_MOST_TERMS]
        self._patterns = list(map(_literal_pattern, self._literals))
        self.matches: defaultdict[str, Counts] = defaultdict(dict)  # by a word of the text
        for term, wanted in enumerate(self.words):
            for word in vocabulary:
                if weight := likeness(wanted, word):
                    self.matches[word][term] = weight
        is_all_question = not literals and QUESTION_WORDS.issuperset(self.words)
        self.minor = {
            term
            for term, word in enumerate(self.words)
            if word in QUESTION_WORDS and not is_all_question
        }
        self._pairs = list(pairwise(t for t in range(len(self.words)) if t not in self.minor))

    def count(self, text: str, words: list[str] | None = None) -> Counts:
        found: defaultdict[int, list[float]] = defaultdict(list)
        for word in filter(self.matches.__contains__, words or words_in(text)):
            for term, weight in self.matches[word].items():
                found[term].append(weight)
        for number, pattern in enumerate(self._patterns):
            for match in pattern.findall(text):  # -v is not -V
                found[len(self.words) + number].append(
                    1 if match == self._literals[number] else 0.3
                )
        # The best match sets the scale, so that loose ones add up only slowly.
        return {term: max(each) * math.sqrt(sum(each)) for term, each in found.items()}

    def phrases(self, words: list[str]) -> Phrases:
        """For terms that follow each other in the query: from 0 to 1, how well they do so here."""
        places: defaultdict[int, set[int]] = defaultdict(set)
        for place, word in enumerate(words):
            for term in self.matches.get(word, ()):
                places[term].add(place)
        found = {}
        for first, second in self._pairs:
            if first in places and second in places:
                gaps = (
                    gap
                    for gap in (second - first, 0, 1, 2, -1, -2)
                    if any(place + gap in places[second] for place in places[first])
                )
                if (gap := next(gaps, None)) is not None:
                    found[first, second] = 1 if gap in (second - first, 0) else _LOOSE_PHRASE
        return found


def _literal_pattern(literal: str) -> re.Pattern[str]:
    before = r"(?<![\w-])" if literal[0].isalnum() or literal[0] == "-" else ""
    after = r"(?!\w)" if literal[-1].isalnum() else ""
    return re.compile(before + re.escape(literal) + after, re.IGNORECASE)


def rank(layout: Layout, blocks: list[Block], wanted: str) -> Ranking:
    texts = [normalized(layout.words_of(block)) for block in blocks]
    query = _Query(normalized(wanted), {word for text in texts for word in words_in(text)})
    own: dict[int, Counts] = {}
    lengths, phrases = {}, {}
    for number, text in enumerate(texts):
        words = words_in(text)
        if counts := query.count(text, words):
            own[number], lengths[number], phrases[number] = counts, len(words), query.phrases(words)
    weights = _term_weights(list(own.values()), len(blocks), query.minor)

    @cache
    def in_name(section: Section) -> tuple[Counts, Phrases]:
        # A PDF's page has no title of its own, and a signature's parameters are no part of it.
        name = "" if layout.form == "pdf" else normalized(section.title)
        name = name.partition("(")[0] if section.level >= DEFINITION_LEVEL else name
        return query.count(name), query.phrases(words_in(name))

    @cache
    def in_header(header: Span) -> Counts:
        return query.count(normalized(layout.words_of(header)))

    scores = {}
    for number, counts in own.items():
        block, text = blocks[number], texts[number]
        if query.minor.issuperset(counts):
            continue
        stretch = 1 + _LENGTH_MATTERS * (max(lengths[number] / _USUAL_WORDS, 0.5) - 1)
        total: defaultdict[int, float] = defaultdict(float)
        section, together = block.section, phrases[number]
        for each in section.trail() if section else []:
            _add(total, in_name(each)[0], _IN_NAME if each is section else _IN_OUTER_NAME)
        if section and section.start == block.start and layout.form != "pdf":
            named, together = in_name(section)
            _add(total, named, 1)
            _add(total, counts, _IN_PARAMETERS)
        else:
            together = together | in_name(section)[1] if section else together
            _add(total, counts, 1 / stretch)
        if block.header:
            _add(total, in_header(block.header), _IN_HEADER)
            _add(total, query.count(text.lstrip("| ").partition("|")[0]), _IN_FIRST_CELL)
        else:
            for other in number - 1, number + 1:
                if other in own and blocks[other].section is block.section:
                    is_label = other < number and len(texts[other]) <= LONGEST_TERM
                    _add(total, own[other], _IN_LINE_ABOVE if is_label else _IN_NEIGHBOUR)
        score = _score(total, together, weights)
        score *= _IN_CODE if block.kind == "code" else 1
        scores[number] = score * (_IN_CONTENTS if _CONTENTS_LINE.search(text) else 1)
    absent = [
        word
        for term, word in enumerate(query.words)
        if term not in weights and term not in query.minor and not is_unspaced(word)
    ]
    return Ranking(scores, absent)


def _term_weights(counts: list[Counts], blocks: int, minor: set[int]) -> dict[int, float]:
    """For the terms that occur: the fewer blocks have one, the more it weighs."""
    having: defaultdict[int, float] = defaultdict(float)
    for each in counts:
        for term, count in each.items():
            having[term] += min(count, 1)
    return {
        term: math.log(1 + (blocks + 1) / (number + 0.5)) * (_QUESTION_WORD if term in minor else 1)
        for term, number in having.items()
    }


def _add(total: defaultdict[int, float], counts: Counts, factor: float) -> None:
    for term, count in counts.items():
        total[term] += count * factor


def _score(counts: Counts, phrases: Phrases, weights: dict[int, float]) -> float:
    score = covered = 0.0
    for term, weight in weights.items():
        count = counts.get(term, 0)
        score += weight * count / (count + _SATURATION)
        covered += weight * min(count * 2, 1)
    for (first, second), closeness in phrases.items():
        score += _PHRASE * closeness * min(weights[first], weights[second])
    # A block that has all the words beats one that has a few of them often.
    return score * (0.5 + covered / sum(weights.values()))
