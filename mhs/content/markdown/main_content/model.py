"""The fitted model that tells content from the rest. benchmarks/extraction/train.py makes it."""

import json
from collections.abc import Callable
from functools import cache, lru_cache
from importlib.resources import files
from itertools import repeat
from typing import Any

from mhs.content.markdown.main_content.blocks import BlockTree
from mhs.content.markdown.main_content.features import (
    About,
    Scores,
    block_tokens,
    describe,
    name_tokens,
    names_of_box,
    opening_tokens,
)

# A decision tree is a leaf's score, or [feature's number, threshold, tree up to it, tree above it].
Tree = float | list[Any]


_FIRST_TREES = 24  # after these, most blocks are clear, and the other trees are spared
_CLEAR = 2.2  # as the logarithm of the odds, to which the other trees would add about half


class Model:
    def __init__(self, weights: dict[str, float], trees: list[Tree], features: int) -> None:
        self._weights = weights
        self._score_of_names = lru_cache(maxsize=4096)(self._weigh_names)
        self._sum_of_trees = _compile(trees, features)

    def first_round(self, layout: BlockTree) -> Scores:
        of_names = {}
        for box in layout.boxes:
            score = self._score_of_names(box.tag, names_of_box(box))
            if box.stop - box.start > 1 and (opening := opening_tokens(box, layout)):
                score += self._weigh(opening)
            of_names[box] = score
        return Scores(of_names, [self._weigh(block_tokens(block)) for block in layout.blocks])

    def judge(self, layout: BlockTree, about: About) -> list[float]:
        """For each block, the logarithm of the odds that it is content."""
        rows = describe(layout, self.first_round(layout), about)
        return [self._sum_of_trees(*row) if row else -2 * _CLEAR for row in rows]

    def _weigh_names(self, tag: str, names: str) -> float:
        return self._weigh(name_tokens(tag, names))

    def _weigh(self, tokens: list[str]) -> float:
        return sum(map(self._weights.get, tokens, repeat(0.0)), 0.0)


@cache
def load_model() -> Model:
    stored = json.loads(files(__package__).joinpath("model.json").read_bytes())
    return Model(**stored)


def _compile(trees: list[Tree], features: int) -> Callable[..., float]:
    """As one Python expression, the trees run many times faster than when a loop walks them."""

    def expression(tree: Tree) -> str:
        if not isinstance(tree, list):
            return repr(float(tree))
        feature, threshold, low, high = tree
        test = f"f{feature:d} <= {threshold:{'d' if isinstance(threshold, int) else 'f'}}"
        return f"({expression(low)} if {test} else {expression(high)})"

    first, rest = (
        " + ".join(map(expression, part)) or "0"
        for part in (trees[:_FIRST_TREES], trees[_FIRST_TREES:])
    )
    names = ", ".join(f"f{number}" for number in range(features))
    source = f"lambda {names}: odds * 1.5 if abs(odds := {first}) > {_CLEAR} else odds + {rest}"
    function: Callable[..., float] = eval(source, {})  # nothing but numbers went into it
    return function
