"""What the blocking and the asyncio `stream` share: the head, and cutting a body into lines."""

import codecs
import io

from mhs.client.buffered import StreamedCall
from mhs.errors import Error, FetchError
from mhs.result import Headers, Result, charset_of, failed

_LONGEST_LINE = 16 << 20  # characters


class ReplyBase:
    def __init__(self, call: StreamedCall) -> None:
        head = call.head
        if not head:
            raise FetchError(call.result)
        self._call = call
        self._closed = False
        self._first = head
        self.url = call.url
        self.tag = call.tag
        self.status = head.status
        self.head = head.head

    @property
    def ok(self) -> bool:
        return self.status < 400

    @property
    def headers(self) -> Headers:
        return Headers(self.head)

    @property
    def final_url(self) -> str:
        return self._first.final_url

    @property
    def result(self) -> Result | None:
        """Once the transfer has ended: its result, with an empty body."""
        return self._call.result if self._call.finished else None

    def raise_for_status(self) -> None:
        """Raise FetchError if the status is 400 or more."""
        if not self.ok:
            message = f"HTTP status {self.status}"
            facts = self._first.facts
            raise FetchError(
                Result(self.url, self.status, "http_status", message, self.head, b"", facts)
            )

    def _next_chunk(self) -> bytes | None:
        """Empty at the end of the body, and None if there is nothing yet."""
        if self._closed:
            raise Error("the stream is closed")
        call = self._call
        finished = call.finished  # read first: the last bytes are appended before it is set
        if call.events:
            chunk = call.take()
            assert isinstance(chunk, bytes)
            return chunk
        if finished:
            call.check_end()
            return b""
        return None


class LineCutter:
    """Lines end in LF, CRLF or CR. The charset is that of Content-Type, or else UTF-8."""

    def __init__(self, reply: ReplyBase) -> None:
        codec = charset_of(reply.headers, b"")
        decoder = codecs.getincrementaldecoder("utf-8-sig" if codec == "utf-8" else codec)
        self._decoder = io.IncrementalNewlineDecoder(decoder("replace"), translate=True)
        self._url = reply.url
        self._unfinished = io.StringIO()

    def feed(self, chunk: bytes) -> list[str]:
        """The lines that `chunk` completes. An empty one ends the body."""
        *lines, rest = self._decoder.decode(chunk, final=not chunk).split("\n")
        if lines:
            lines[0] = self._unfinished.getvalue() + lines[0]
            self._unfinished = io.StringIO()
        self._unfinished.write(rest)
        if self._unfinished.tell() > _LONGEST_LINE:
            problem = f"a line is longer than {_LONGEST_LINE} characters"
            raise FetchError(failed(self._url, "too_large", problem))
        if not chunk and self._unfinished.tell():
            lines.append(self._unfinished.getvalue())
        return lines
