"""How a compressed response relates to the file that the server has. No I/O.

A range counts the bytes of the uncompressed file, so ranges are always asked for without
compression. A server that compresses on the fly derives the ETag from that of the file: nginx makes
it weak, and Apache and Caddy add the coding's name. Undoing that gives the ETag under which the
decoded bytes can be continued. If the guess is wrong, no range matches, and the file starts over.
"""

import re

from mhs.engine import codings
from mhs.http import heads
from mhs.request import Options, header_pairs
from mhs.result import Result

UNCOMPRESSED = Options(headers={"Accept-Encoding": "identity"})

_CODING_IN_ETAG = re.compile(r'-{1,2}(gzip|br|zstd|deflate)(?="?$)')


def without_coding(etag: str) -> str:
    """`etag` without the name of a coding that a server has added to it."""
    return _CODING_IN_ETAG.sub("", etag)


def is_optional(options: Options) -> bool:
    """Whether such a request invites compression, and would give the same bytes without it."""
    asked = {name.lower(): value for name, value in header_pairs(options)}
    return options.decode is not False and asked.get("accept-encoding") != "identity"


def may_be_to_blame(result: Result, options: Options) -> bool:
    """Whether a request has failed in a way that it might not without compression."""
    is_broken = result.error == "decoding" or (result.error == "truncated" and options.retries)
    return bool(is_broken and heads.encodings(result.head))


def is_decoded(response: Result, options: Options) -> bool:
    """Whether it came compressed, and the engine undoes all of that."""
    names = heads.encodings(response.head)
    return bool(names) and names == _undone(response, options)


def may_be_packed_twice(response: Result, options: Options) -> bool:
    """Whether an archive is kept as it came, although the server may have compressed it again.

    With gzip and zstd the engine tells that from the body, but brotli has no mark to go by.
    """
    names = heads.encodings(response.head)
    return b"br" in names and len(_undone(response, options)) < len(names)


def head_of_decoded(response: Result) -> bytes:
    """What can be told of the head that the response would have had without compression."""
    head = heads.without(response.head, "content-encoding", "content-length", "etag")
    if etag := response.headers.get("etag"):
        strong = without_coding(etag).removeprefix("W/")
        return heads.with_field(head, f"ETag: {strong}".encode("latin-1"))
    return head


def _undone(response: Result, options: Options) -> list[bytes]:
    decode = True if options.decode is None else options.decode
    return codings.to_undo(decode, response.head, (response.url, response.final_url))
