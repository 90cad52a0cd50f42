"""The contract of a processor. It may run in a bounded worker, so all values here are pickled."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, NamedTuple, Protocol

from mhs.errors import TransferError
from mhs.result import Headers

if TYPE_CHECKING:
    from mhs.bulk.found import Found
    from mhs.content.links import ParsedPage
    from mhs.content.markdown import PageText
    from mhs.render.values import LoadedResource


class ReceivedBody(NamedTuple):
    """A response's decoded body. A small one is `data`, and a large one is in `file`."""

    url: str  # that it came from, after any redirects
    head: bytes
    data: bytes = b""
    file: str = ""
    is_whole: bool = True
    ended_at: float = 0  # when its last byte came, in seconds since 1970
    is_rendered: bool = False  # whether a browser has made it, by running the page's scripts
    resources: "Sequence[LoadedResource]" = ()  # what a browser has loaded for it, for an archive

    @property
    def content_type(self) -> str:
        return Headers(self.head).get("content-type", "")

    def open(self) -> IO[bytes]:
        return open(self.file, "rb") if self.file else io.BytesIO(self.data)

    def read(self, most: int = -1) -> bytes:
        with self.open() as content:
            return content.read(most)


class ImageFacts(NamedTuple):
    extension: str  # of its true format, without a dot
    width: int
    height: int


class OfflineCopy(NamedTuple):
    data: bytes
    media_type: str


@dataclass
class Extracts:
    """What the processors have read from one body. Each fills in its own part."""

    found: "Found | None" = None
    parsed: "ParsedPage | None" = None  # only for a later processor, since it is large
    text: "PageText | None" = None
    text_hash: str | None = None  # None if the text only describes a body that has none
    image: ImageFacts | None = None
    copy: OfflineCopy | None = None  # None if the body serves as it is
    leads_to: str = ""  # the page does nothing but refresh to this URL
    failure: tuple[str, str] | None = None  # an error's name and message


class Processor(Protocol):
    def __call__(self, body: ReceivedBody, extracts: Extracts) -> None:
        """Raises TransferError to fail the page."""


def process(processors: Sequence[Processor], body: ReceivedBody) -> Extracts:
    extracts = Extracts()
    try:
        for processor in processors:
            processor(body, extracts)
    except TransferError as error:  # a page without text may still have links to follow
        extracts.failure = error.name, str(error)
    extracts.parsed = None
    return extracts


def process_each(jobs: Sequence[tuple[Sequence[Processor], ReceivedBody]]) -> list[Extracts]:
    return [process(processors, body) for processors, body in jobs]
