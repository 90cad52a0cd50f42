"""Showing a stranger's page in a terminal, which would obey the control codes in it."""

import codecs
import io
import re
from typing import TextIO

from mhs.content.charset import find_charset, is_binary
from mhs.content.media import kind_of, media_type
from mhs.errors import Error
from mhs.http.heads import FIRST_ERROR_STATUS
from mhs.request import Options, why_not_the_page
from mhs.result import Result

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # all but the tab and the line end


def write_harmlessly(terminal: TextIO, text: str) -> None:
    """Control codes are spelled as escapes, and so is what the terminal's charset lacks."""
    spelled = _CONTROL.sub(lambda code: ascii(code[0])[1:-1], text)
    terminal.buffer.write(spelled.encode(terminal.encoding, "backslashreplace"))
    terminal.buffer.flush()


class Terminal:
    """A sink that shows text as it comes, and refuses anything else."""

    error: OSError | None = None  # as other sinks have it

    def __init__(self, terminal: TextIO, options: Options) -> None:
        self._terminal = terminal
        self._options = options
        self._head: Result | None = None  # unless its body is an error page
        self._decoder: io.IncrementalNewlineDecoder | None = None

    def begin(self, head: Result) -> None:
        if self._decoder:
            raise Error("the page broke off, and a terminal can't take back its start")
        is_page = head.status < FIRST_ERROR_STATUS and not why_not_the_page(
            head.head, self._options
        )
        self._head = head if is_page else None

    def write(self, data: bytes) -> None:
        if data and self._head:
            content_type = self._head.headers.get("content-type", "")
            self._decoder = self._decoder or _decoder_for(data, content_type)
            write_harmlessly(self._terminal, self._decoder.decode(data))

    def end(self, result: Result) -> None:
        """The request has succeeded. A short body came in `result` alone."""
        self._head = result
        self.write(result.body)
        if self._decoder:
            write_harmlessly(self._terminal, self._decoder.decode(b"", final=True))


def _decoder_for(start: bytes, content_type: str) -> io.IncrementalNewlineDecoder:
    kind, codec = kind_of(start, content_type), find_charset(content_type, start).codec
    if kind == "pdf":
        raise Error("this is a PDF: give --format markdown for its text, or save it with > FILE")
    # Text may have a stray control code, but only in UTF-16 does it have zeros.
    if is_binary(start) if kind == "other" else "\0" in start.decode(codec, "replace"):
        what = media_type(content_type) or "no type"
        raise Error(f"binary data ({what}) isn't shown in a terminal: save it with > FILE")
    return io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(codec)("replace"), True)
