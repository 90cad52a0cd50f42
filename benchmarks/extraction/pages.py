"""Pages with their true main text, and how an extraction is scored against it.

The pages are not part of the project. Their folder has `pages.jsonl.xz`, with a line for each
page: its `url`, `type`, `html` and true `text`. They name real hosts, and are only ever parsed.
"""

import json
import lzma
import re
import zlib
from collections import Counter
from typing import NamedTuple
from urllib.parse import urlsplit

FILE = "pages.jsonl.xz"


class LabelledPage(NamedTuple):
    url: str
    type: str
    html: str
    text: str

    @property
    def site(self):
        return (urlsplit(self.url).hostname or "").removeprefix("www.")

    @property
    def is_held_back(self):
        """A third of the sites are used for no fitting or tuning, only for the score."""
        return zlib.crc32(self.site.encode()) % 3 == 0


class Overlap(NamedTuple):
    precision: float
    recall: float
    f1: float


def read_pages(folder):
    with lzma.open(folder / FILE, "rt", encoding="utf-8", newline="\n") as file:
        for line in file:
            page = json.loads(line)
            yield LabelledPage(*(page[name] for name in LabelledPage._fields))


def words_of(text):
    return re.findall(r"\w+", text.lower())


def overlap(found, truth):
    """Of two texts, as bags of words."""
    found, truth = Counter(words_of(found)), Counter(words_of(truth))
    if not (found and truth):
        return Overlap(*[float(found == truth)] * 3)
    common = (found & truth).total()
    both = found.total() + truth.total()
    return Overlap(common / found.total(), common / truth.total(), 2 * common / both)
