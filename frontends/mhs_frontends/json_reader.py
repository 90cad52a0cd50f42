"""Parsing JSON in short steps, and counting what it takes. No I/O.

`json.loads` can't be interrupted, and makes an object of each value, however short its text. So a
long text is read through a window. `json` still parses every value that fits in the window; this
module only walks through the arrays, objects and strings that don't.
"""

import codecs
import json
import re
from collections.abc import Generator
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")
# Yields after each step about how many bytes of memory the result takes so far.
Reading = Generator[int, None, T]

WINDOW = 16 * 1024
_BYTES_PER_VALUE = 128
_WIDEST_CHARACTER = 4  # one such character makes Python store all of its string that wide
_SPACE = re.compile(r"[ \t\n\r]*")
_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"')
_WHOLE_CHARACTERS = re.compile(r'(?:[^"\\]+|\\u.{4}|\\[^u])*')
_ESCAPE_LENGTH = len(r"\ud83d")
_decode = json.JSONDecoder().raw_decode


class BadJson(Exception):
    """Its message completes a sentence about the text, as in "the body ...", and quotes nothing."""


class TooManyValues(BadJson):
    pass


def read_json(data: bytes | bytearray, most_values: int) -> Reading[Any]:
    """Like `json.loads` for UTF-8, with or without a byte-order mark. Raises BadJson."""
    reader = _JsonReader(data, most_values)
    try:
        value = yield from reader.value()
        if (yield from reader.next_character()):
            raise reader.error("Extra data")
    except (ValueError, RecursionError):
        raise BadJson("is JSON that is nested too deeply, or has a huge number") from None
    yield reader.memory
    return value


class _JsonReader:
    def __init__(self, data: bytes | bytearray, most_values: int) -> None:
        self._data = data
        self._read = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
        self._text = ""  # the window
        self._at = 0
        self._lines = 0  # before the window
        self._columns = 0  # of the window's first line, before the window
        self._values = 0
        self._most_values = most_values
        self._text_bytes = 0

    @property
    def memory(self) -> int:
        return self._text_bytes + _BYTES_PER_VALUE * self._values

    @property
    def _sees_end(self) -> bool:
        return self._read == len(self._data)

    def _slide(self) -> None:
        """Make sure that the window holds what comes next."""
        if self._sees_end or len(self._text) - self._at >= WINDOW:
            return
        self._lines, self._columns = self._place(self._at)
        end = self._read + _WIDEST_CHARACTER * WINDOW
        piece = self._data[self._read : end]
        try:
            text, length = codecs.utf_8_decode(piece, "strict", end >= len(self._data))
        except UnicodeDecodeError as error:
            raise BadJson(f"is not UTF-8 at byte {self._read + error.start}") from None
        self._read += length
        self._text, self._at = self._text[self._at :] + text, 0
        is_narrow = text.isascii() and "\\u" not in text
        self._text_bytes += length if is_narrow else _WIDEST_CHARACTER * len(text)

    def _place(self, at: int) -> tuple[int, int]:
        """How many lines come before this place in the window, and how many columns."""
        lines = self._text.count("\n", 0, at)
        columns = at - self._text.rfind("\n", 0, at) - 1 if lines else self._columns + at
        return self._lines + lines, columns

    def error(self, message: str, at: int | None = None) -> BadJson:
        lines, columns = self._place(self._at if at is None else at)
        return BadJson(f"is not JSON: {message} (line {lines + 1}, column {columns + 1})")

    def _pass(self, end: int) -> None:
        """Move on to `end`, over whole values, and count them."""
        text = _STRING.sub("", self._text[self._at : end])
        self._values += text.count(",") + text.count("[") + text.count("{")
        self._at = end
        if self._values > self._most_values:
            raise TooManyValues(f"has over {self._most_values} JSON values")

    def next_character(self) -> Reading[str]:
        """The next that isn't white space, without passing it. Empty at the end."""
        while True:
            self._slide()
            self._at = _end_of(_SPACE, self._text, self._at)
            if self._at < len(self._text) or self._sees_end:
                self._slide()
                return self._text[self._at : self._at + 1]
            yield self.memory

    def _expect(self, allowed: str, what: str) -> Reading[str]:
        found = yield from self.next_character()
        if not found or found not in allowed:
            raise self.error(f"Expecting {what}")
        return found

    def value(self) -> Reading[Any]:
        first = yield from self.next_character()
        try:
            value, end = _decode(self._text, self._at)
        except json.JSONDecodeError as error:
            if self._sees_end or first not in '[{"':
                raise self.error(error.msg, error.pos) from None
        else:
            self._pass(end)
            return value
        yield self.memory
        if first == '"':
            return (yield from self._string())
        self._pass(self._at + 1)
        return (yield from self._array() if first == "[" else self._object())

    def _array(self) -> Reading[list[Any]]:
        items: list[Any] = []
        tried_at = 0
        goes_on = (yield from self.next_character()) != "]"
        while goes_on:
            if tried_at != self._read:
                tried_at = self._read
                items += self._many_items()
            items.append((yield from self.value()))
            goes_on = yield from self._comma_or("]")
        self._at += 1
        return items

    def _many_items(self) -> list[Any]:
        """The quick way for a long list: all up to the window's last comma, if that parts items."""
        comma = self._text.rfind(",", self._at)
        with suppress(json.JSONDecodeError):
            if comma > 0 and (items := json.loads(f"[{self._text[self._at : comma]}]")):
                self._pass(comma + 1)
                return list(items)
        return []

    def _object(self) -> Reading[dict[str, Any]]:
        members = {}
        goes_on = (yield from self.next_character()) != "}"
        while goes_on:
            yield from self._expect('"', "property name enclosed in double quotes")
            name = yield from self.value()
            yield from self._expect(":", "':' delimiter")
            self._at += 1
            members[name] = yield from self.value()
            goes_on = yield from self._comma_or("}")
        self._at += 1
        return members

    def _comma_or(self, closing: str) -> Reading[bool]:
        """Pass a comma and give True, or stop before `closing`."""
        yield self.memory
        if (yield from self._expect("," + closing, "',' delimiter")) == closing:
            return False
        self._pass(self._at + 1)
        return True

    def _string(self) -> Reading[str]:
        pieces = []
        self._at += 1
        while True:
            self._slide()
            end = _end_of(_WHOLE_CHARACTERS, self._text, self._at)
            closed = self._text.startswith('"', end)
            try:
                piece = json.loads(f'"{self._text[self._at : end]}"')
            except json.JSONDecodeError as error:
                raise self.error(error.msg, self._at + error.pos - 1) from None
            if not closed and "\ud800" <= piece[-1:] <= "\udbff":
                # The first half of a surrogate pair, which is read again with its second.
                piece, end = piece[:-1], end - _ESCAPE_LENGTH
            if not (closed or piece):
                raise self.error("Unterminated string")
            pieces.append(piece)
            self._at = end + closed
            if closed:
                return "".join(pieces)
            yield self.memory


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    assert match  # these patterns match the empty text too
    return match.end()
