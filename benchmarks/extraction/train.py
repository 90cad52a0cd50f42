"""Fits the model of the main content: python -m benchmarks.extraction.train PAGES_FOLDER

Run it after any change to the blocks or features, and then raise CONVERTER_VERSION. It writes
model.json, and never sees the pages that are held back. The same pages give the same model.
"""

import json
import sys
import zlib
from collections import Counter, defaultdict
from math import floor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from benchmarks.extraction.pages import read_pages, words_of
from mhs.content.markdown import main_content
from mhs.content.markdown.assembly import assemble
from mhs.content.markdown.formulas import replace_formulas
from mhs.content.markdown.hidden import remove_hidden
from mhs.content.markdown.html import title_of
from mhs.content.markdown.main_content import features
from mhs.content.markdown.main_content.blocks import BlockTree, find_blocks
from mhs.content.markdown.main_content.model import Model
from mhs.content.media import parse_html

FEWEST_SITES = 12  # a name or word gets a weight only if this many have it, so none means one site
FOLDS = 5
SHINGLE = 3  # words in a row that must be in the true text
REGULARISATION = 0.05
TYPE_WEIGHTS = {"article": 0.8, "product": 2}  # half of the pages are articles, and they are easy
TREES = {"max_iter": 70, "max_leaf_nodes": 16, "learning_rate": 0.14, "min_samples_leaf": 120}


class Example(NamedTuple):
    site: str
    about: features.About
    layout: BlockTree
    labels: np.ndarray  # whether each block is content
    weights: np.ndarray  # how much each block matters to the page's score


def make_example(page):
    document = parse_html(page.html.encode(), "text/html; charset=utf-8")
    about = features.About.of(document, title_of(document))
    body = document.select_one("body, frameset")
    assemble(body)
    replace_formulas(body)
    remove_hidden(document, body)
    layout = find_blocks(body)
    texts = [
        words_of(" ".join(text for node in block.nodes for text in node.strings))
        for block in layout.blocks
    ]
    truth = words_of(page.text)
    labels = label_blocks(texts, truth)
    sizes = np.array([len(text) + 2.0 for text in texts])
    if not truth or sizes[labels].sum() < 0.3 * len(truth):
        return None  # the true text isn't in this HTML
    # One huge block of a short page must not outweigh whole pages.
    weights = np.minimum(sizes / (len(truth) + 100), 0.15)
    weights *= 100 / np.sqrt(weights.sum()) * TYPE_WEIGHTS.get(page.type, 1.2)
    return Example(page.site, about, layout, labels, weights)


def label_blocks(texts, truth):
    """A block is content if its words are in the true text, in order."""
    runs = {size: Counter(shingles(truth, size)) for size in range(1, SHINGLE + 1)}
    labels = np.zeros(len(texts), bool)
    # Of two copies, such as a heading and its line in the contents, the one amid content counts.
    in_truth = [sum(run in runs[SHINGLE] for run in shingles(text, SHINGLE)) for text in texts]
    nearby = [sum(in_truth[max(number - 1, 0) : number + 2]) for number in range(len(texts))]
    for number in sorted(range(len(texts)), key=lambda number: -nearby[number]):
        if len(text := texts[number]) >= SHINGLE:
            own = Counter(shingles(text, SHINGLE))
            found = own & runs[SHINGLE]
            if found.total() >= 0.45 * own.total():
                labels[number] = True
                runs[SHINGLE].subtract(found)  # a second copy of the block is not content
    # A word or two are in any text by chance, so they count only near content.
    sure = labels.copy()
    for number, text in enumerate(texts):
        if 0 < len(text) < SHINGLE and tuple(text) in runs[len(text)]:
            labels[number] = sure[max(number - 2, 0) : number + 3].any()
    return labels


def shingles(words, size):
    return zip(*(words[start:] for start in range(size)), strict=False)


def box_tokens(box, layout):
    names = features.name_tokens(box.tag, features.names_of_box(box))
    return names + features.opening_tokens(box, layout)


def vocabulary(examples):
    sites = defaultdict(set)
    for example in examples:
        tokens = {
            token for box in example.layout.boxes for token in box_tokens(box, example.layout)
        }
        for block in example.layout.blocks:
            tokens.update(features.block_tokens(block))
        for token in tokens:
            sites[token].add(example.site)

    def is_common(token):  # there are many more words than names, and each says less
        return len(sites[token]) >= FEWEST_SITES * (1 if token[:1] in "<.#^" else 3)

    return sorted(filter(is_common, sites))


def token_matrix(examples, tokens):
    """A row for each block: its own tokens, and those of the boxes around it."""
    columns = {token: number for number, token in enumerate(tokens)}
    values, indices, ends = [], [], [0]
    for example in examples:
        shares = features.box_shares(example.layout)
        inherited = {example.layout.boxes[0]: ([], [])}
        for box in example.layout.boxes[1:]:
            own = [columns[token] for token in box_tokens(box, example.layout) if token in columns]
            around, factors = inherited[box.parent]
            inherited[box] = around + own, factors + [1 - shares[box] / 2] * len(own)
        for block in example.layout.blocks:
            own = [columns[token] for token in features.block_tokens(block) if token in columns]
            around, factors = inherited[block.box]
            indices += around + own
            values += factors + [1] * len(own)
            ends.append(len(indices))
    matrix = csr_matrix((values, indices, ends), (len(ends) - 1, len(tokens)))
    matrix.sum_duplicates()
    return matrix


def fit_weights(matrix, labels, weights, tokens):
    fit = LogisticRegression(C=REGULARISATION, fit_intercept=False, solver="liblinear", tol=0.01)
    fit.fit(matrix, labels, weights)
    rounded = zip(tokens, fit.coef_[0].round(2).tolist(), strict=True)
    return {token: weight for token, weight in rounded if abs(weight) >= 0.03}


def fit_trees(rows, labels, weights):
    fit = HistGradientBoostingClassifier(
        **TREES,
        max_features=0.2,
        max_bins=63,
        l2_regularization=20,
        early_stopping=False,
        random_state=0,
    ).fit(rows, labels, weights)

    is_whole = (rows == rows.round()).all(axis=0)

    def export(nodes, number):
        node = nodes[number]
        if node["is_leaf"]:
            return round(float(node["value"]), 3)
        branches = export(nodes, node["left"]), export(nodes, node["right"])
        feature, threshold = int(node["feature_idx"]), float(node["num_threshold"])
        # Python compares two numbers of one type much faster than an int with a float.
        return [feature, floor(threshold) if is_whole[feature] else round(threshold, 4), *branches]

    # scikit-learn has no public way to these.
    trees = [export(tree.nodes, 0) for (tree,) in fit._predictors]  # noqa: SLF001
    return [round(fit._baseline_prediction.item(), 3), *trees]  # noqa: SLF001


def fold_of(example):
    return zlib.crc32(example.site.encode()) // 3 % FOLDS


def train(examples):
    tokens = vocabulary(examples)
    matrix = token_matrix(examples, tokens)
    labels = np.concatenate([example.labels for example in examples])
    weights = np.concatenate([example.weights for example in examples])
    folds = np.concatenate([[fold_of(example)] * len(example.labels) for example in examples])
    # The trees must learn how good the first round is on sites that it has never seen.
    without_fold = [
        Model(fit_weights(matrix[others], labels[others], weights[others], tokens), [], 0)
        for others in (folds != fold for fold in range(FOLDS))
    ]
    rows = []
    for example in examples:
        scores = without_fold[fold_of(example)].first_round(example.layout)
        rows += features.describe(example.layout, scores, example.about)
    judged = np.array([row is not None for row in rows])
    rows = np.array(list(filter(None, rows)))
    return {
        "weights": fit_weights(matrix, labels, weights, tokens),
        "features": len(rows[0]),
        "trees": fit_trees(rows, labels[judged], weights[judged]),
    }


def main():
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    pages = (page for page in read_pages(Path(sys.argv[1])) if not page.is_held_back)
    model = train(list(filter(None, map(make_example, pages))))
    path = Path(main_content.__file__).with_name("model.json")
    path.write_text(json.dumps(model, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
