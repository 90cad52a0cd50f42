"""An entry on its way to the requests that have waited for it, in any process.

They could read it from the folder. But in a busy process the writing takes longer than many a
fetch, and a full cache doesn't write at all.
"""

from base64 import b64decode, b64encode
from typing import NamedTuple

from mhs.cache.entry import Entry, decode, encode


class Handover(NamedTuple):
    name: str
    entry: Entry

    def as_texts(self) -> tuple[str, str]:
        return self.name, b64encode(encode(self.entry, self.name)).decode()

    @classmethod
    def from_texts(cls, name: str, data: str) -> "Handover":
        entry = decode(b64decode(data), name)
        assert entry
        return cls(name, entry)
