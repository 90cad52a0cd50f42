"""What the model is told of each block.

It judges in two rounds. The first adds up weights for the words of a block and for the names of
the boxes around it. The second sees those scores beside the block's place in the page.
"""

import re
from collections import Counter
from functools import cache
from itertools import accumulate
from math import exp, log
from typing import NamedTuple

from msgspec import Struct
from turbohtml import Document

from mhs.content.markdown.main_content.blocks import BlockTree, Box, TextBlock
from mhs.content.markdown.tree import HEADING_TAGS

_NAME_PART = re.compile(r"[A-Z]?[a-z]{2,}|[A-Z]{2,}")
_SCHEMA_TYPE = re.compile(r'"@type"\s*:\s*\[?\s*"(\w+)')
_KINDS = ("article", "blogposting"), ("product",), ("discussion", "qapage"), ("collectionpage",)
_LANDMARKS = {"main": "in_main", "article": "in_article", "a": "in_link", "form": "in_form"}
_LANDMARKS |= dict.fromkeys(("nav", "aside", "footer", "header"), "in_margin")
_HOPELESS = 0.012  # a chance after the first round
_LEAST_REGION = 0.15  # of the page's text
_LONGEST_NAMES = 200  # characters of a class attribute that are read
_PROSE = 70  # characters outside links, from which a block counts as running text
_WORDS_READ = 8  # at the start of a block
_SIZE_TOKENS = [[f"#{size}/{thirds}" for thirds in range(4)] for size in range(11)]
_PUNCTUATION = ".,:;!?()[]\"'“”’|…"
_SENTENCE_ENDS = frozenset('.!?。！？:”"')


def names_of_box(box: Box) -> str:
    attr = box.element.attr
    names = f"{attr('id', '')} {attr('role', '')} {attr('itemprop', '')} {box.classes}"
    return names[:_LONGEST_NAMES]


def name_tokens(tag: str, names: str) -> list[str]:
    """Such as `<div>`, `.side` and `.bar` for <div class="sideBar">."""
    tokens = " .".join([f"<{tag}>", *_NAME_PART.findall(names)])
    return list(dict.fromkeys(tokens.lower().split()))


def opening_tokens(box: Box, layout: BlockTree) -> list[str]:
    """The words of a short block that opens a group, such as `^related` and `^posts`."""
    if box.stop - box.start > 1 and box.parent and box.parent.start < box.start:
        words = layout.blocks[box.start].words
        if len(words) <= _WORDS_READ:
            return [f"^{word.strip(_PUNCTUATION).lower()}" for word in words]
    return []


def block_tokens(block: TextBlock) -> list[str]:
    """Its first words, and its length and share of links as classes."""
    size = min(block.length.bit_length(), 10)
    words = [word.strip(_PUNCTUATION).lower() for word in block.words[:_WORDS_READ]]
    return [_SIZE_TOKENS[size][3 * block.link_length // block.length], *words]


def box_shares(layout: BlockTree) -> dict[Box, float]:
    """How much of the page's text outside links each box has. The more, the less its name says:
    a box called `has-sidebar` may hold the whole page."""
    before = [0, *accumulate(block.length - block.link_length + 1 for block in layout.blocks)]
    return {box: (before[box.stop] - before[box.start]) / before[-1] for box in layout.boxes}


class About(NamedTuple):
    """What a page says of itself, outside its text."""

    title: str
    description: str
    kinds: tuple[bool, ...]  # whether it claims to be each of _KINDS

    @classmethod
    def of(cls, page: Document, title: str) -> "About":
        meta = page.select_one('meta[name="description"], meta[property="og:description"]')
        claims = [tag.attr("content") or "" for tag in page.select('meta[property="og:type"]')]
        claims += [tag.attr("itemtype") or "" for tag in page.select("[itemtype]")]
        for script in page.select('script[type="application/ld+json"]'):
            claims += _SCHEMA_TYPE.findall(script.text)
        claimed = " ".join(claims).lower()
        kinds = tuple(any(word in claimed for word in kind) for kind in _KINDS)
        return cls(title, (meta.attr("content") or "") if meta else "", kinds)


class Scores(NamedTuple):
    """The first round's results. Above 0 speaks for content, and below against it."""

    of_names: dict[Box, float]
    of_words: list[float]


class _Landmarks(NamedTuple):
    in_main: bool
    in_article: bool
    in_margin: bool
    in_link: bool
    in_form: bool


class _Place(Struct, eq=False, gc=False):
    depth: int
    repeats: int  # the most boxes of the same kind that stand beside it or one around it
    repeat_number: int  # its place among those
    group: Box  # the nearest that has several blocks
    region: Box  # the nearest that has a good part of the page


class _Context(Struct, gc=False):
    """What a box inherits from those around it, and adds itself."""

    name_sum: float
    worst_name: float
    best_name: float
    landmarks: _Landmarks
    place: _Place


def describe(layout: BlockTree, scores: Scores, about: About) -> list[tuple[float, ...] | None]:
    """The second round's features: a row of numbers for each block that needs that round."""
    blocks = layout.blocks
    contexts = _contexts(layout, scores)
    of_blocks = [contexts[block.box] for block in blocks]
    chances = [
        1 / (1 + exp(-max(-20.0, context.name_sum + words)))
        for context, words in zip(of_blocks, scores.of_words, strict=True)
    ]
    lengths = [block.length for block in blocks]
    linked = [
        block.length if context.landmarks.in_link else block.link_length
        for block, context in zip(blocks, of_blocks, strict=True)
    ]
    tags = [block.box.tag for block in blocks]
    # Sums up to each block, from which any box's sums follow by one subtraction.
    text = [0, *accumulate(lengths)]
    links = [0, *accumulate(linked)]
    likely = [0.0, *accumulate(map(float.__mul__, chances, map(float, lengths)))]
    prose = [
        0,
        *accumulate(n if n - k >= _PROSE else 0 for n, k in zip(lengths, linked, strict=True)),
    ]
    all_likely, count = likely[-1] + 1, len(blocks)
    title_at = _find_title(blocks, tags, about.title)
    core = _find_core(layout, likely)

    @cache
    def of_box(box: Box) -> tuple[float, ...]:
        start, stop = box.start, box.stop
        length, content = text[stop] - text[start], likely[stop] - likely[start]
        return (
            length,
            length / (stop - start),
            (links[stop] - links[start]) / length,
            content / length,
            content / all_likely,
            start <= title_at < stop,
        )

    @cache
    def of_place(place: _Place) -> tuple[float, ...]:
        outer = contexts[place.group.parent or place.group].place.group
        return *of_box(place.group), *of_box(outer)[2:5], *of_box(place.region)

    of_page = (
        log(all_likely),
        prose[-1] / text[-1],
        links[-1] / text[-1],
        (prose[core.stop] - prose[core.start]) / (text[core.stop] - text[core.start]),
        any(context.landmarks.in_main for context in contexts.values()),
        max(context.place.repeats for context in contexts.values()),
        prose[-1],
        *about.kinds,
    )
    topic = {word for word in f"{about.title} {about.description}".split() if len(word) > 3}
    openings = [(block.length, *block.words[:_WORDS_READ]) for block in blocks]
    uses = Counter(openings)
    first_use = dict(zip(reversed(openings), range(count - 1, -1, -1), strict=True))
    of_kind = _describe_kinds(blocks, chances, all_likely)
    rows: list[tuple[float, ...] | None] = []
    heading_chance, since_heading = 0.5, 0
    for number, block in enumerate(blocks):
        tag = tags[number]
        if is_heading := tag in HEADING_TAGS:
            heading_chance, since_heading = scores.of_words[number], number
        if chances[number] < _HOPELESS:
            rows.append(None)
            continue
        context, length = of_blocks[number], block.length
        low, high = max(number - 3, 0), min(number + 4, count)
        rows.append(
            (
                length,
                linked[number] / length,
                block.links,
                block.last_character in _SENTENCE_ENDS,
                int(tag[1]) if is_heading else 7,
                tag == "p",
                chances[number],
                scores.of_words[number],
                scores.of_names[block.box],
                context.name_sum,
                context.worst_name,
                context.best_name,
                *context.landmarks,
                context.place.depth,
                context.place.repeats,
                context.place.repeat_number,
                chances[number - 1] if number else 0,
                chances[number + 1] if number + 1 < count else 0,
                lengths[number + 1] if number + 1 < count else 0,
                (likely[number] - likely[low]) / (text[number] - text[low] + 1),
                (likely[high] - likely[number + 1]) / (text[high] - text[number + 1] + 1),
                likely[number] / all_likely,
                (likely[-1] - likely[number + 1]) / all_likely,
                number - title_at,
                (likely[number] - likely[title_at]) / all_likely,
                max(core.start - number, number + 1 - core.stop, 0),
                uses[openings[number]],
                first_use[openings[number]] < number,
                len(topic.intersection(block.words)),
                prose[number] - prose[title_at],
                heading_chance,
                number - since_heading,
                *of_place(context.place),
                *of_kind[block.box.kind],
                *of_page,
            )
        )
    return rows


def _describe_kinds(
    blocks: list[TextBlock], chances: list[float], all_likely: float
) -> dict[int, tuple[float, ...]]:
    """Blocks that are built alike, such as a forum's posts, are mostly all content or all not."""
    sums: dict[int, tuple[int, int, float]] = {}
    for block, chance in zip(blocks, chances, strict=True):
        count, length, likely = sums.get(block.box.kind, (0, 0, 0))
        sums[block.box.kind] = count + 1, length + block.length, likely + chance * block.length
    return {
        kind: (count, length / count, likely / length, likely / all_likely)
        for kind, (count, length, likely) in sums.items()
    }


def _contexts(layout: BlockTree, scores: Scores) -> dict[Box, _Context]:
    shares = box_shares(layout)
    alike: dict[tuple[Box | None, int], list[Box]] = {}
    for box in layout.boxes:
        if box.stop - box.start > 1:
            alike.setdefault((box.parent, box.kind), []).append(box)
    places = {box: (len(same), n) for same in alike.values() for n, box in enumerate(same)}
    root = layout.boxes[0]
    outside = _Landmarks(False, False, False, False, False)
    contexts = {root: _Context(0.0, 0.0, 0.0, outside, _Place(0, 0, 0, root, root))}
    for box in layout.boxes[1:]:
        assert box.parent
        outer = contexts[box.parent]
        landmarks, place = outer.landmarks, outer.place
        name = scores.of_names[box] * (1 - shares[box] / 2)
        if box.tag in _LANDMARKS:
            landmarks = _enter(landmarks, box.tag)
        if box in places:
            repeats, number = places[box]
            if repeats <= place.repeats:
                repeats, number = place.repeats, place.repeat_number
            is_region = shares[box] > _LEAST_REGION or place.region is root
            depth = place.depth + (box.stop - box.start < box.parent.stop - box.parent.start)
            place = _Place(depth, repeats, number, box, box if is_region else place.region)
        worst = name if name < outer.worst_name else outer.worst_name
        best = name if name > outer.best_name else outer.best_name
        contexts[box] = _Context(outer.name_sum + name, worst, best, landmarks, place)
    return contexts


@cache
def _enter(landmarks: _Landmarks, tag: str) -> _Landmarks:
    return landmarks._replace(**{_LANDMARKS[tag]: True})


def _find_title(blocks: list[TextBlock], tags: list[str], title: str) -> int:
    """The number of the heading that most likely opens the content."""
    title_words = set(title.lower().split())
    best, best_score = 0, 0.0
    for number, tag in enumerate(tags):
        if tag in ("h1", "h2"):
            words = blocks[number].words
            shared = len(title_words.intersection(map(str.lower, words)))
            score = shared / (len(words) + 2) + (tag == "h1") / 2
            if score > best_score:
                best, best_score = number, score
    return best


def _find_core(layout: BlockTree, likely: list[float]) -> Box:
    """The smallest box that has most of what looks like content."""
    core = layout.boxes[0]
    for box in layout.boxes:
        if likely[box.stop] - likely[box.start] > 0.7 * likely[-1]:
            core = box
    return core
