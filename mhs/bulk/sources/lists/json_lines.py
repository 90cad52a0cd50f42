"""JSON Lines: on each line a URL or its mirrors, with options, a checksum and keys of its own."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from mhs.bulk.model import ALGORITHMS, ListEntry, parse_checksum
from mhs.bulk.sources.lists.columns import check_encoding, json_value
from mhs.bulk.sources.lists.list_file import BLANKS, MAX_LINE, TOO_LONG, NumberedLine
from mhs.bulk.sources.lists.options import ListOptions
from mhs.bulk.sources.lists.plain import QUOTED_START, spaced_entry
from mhs.errors import RequestError
from mhs.request import OPTION_NAMES, Options, check_race, options_from_json

_JSON_URL = re.compile(r'(?:"url"\s*:|"first"\s*:\s*\[)\s*"([^"]*)"')
_SUM_KEYS = (*ALGORITHMS, "checksum")
# No list can use these keys for data of its own. The set never grows: a list that has a key such as
# "cache" must go on working when mhs gains an option of that name.
_RESERVED_KEYS = frozenset(
    {
        *("method", "headers", "body", "body_base64", "auth", "user_agent", "cookies"),
        *("timeout", "deadline", "stall_timeout", "retries", "retry_post", "bandwidth"),
        *("max_body", "follow_redirects", "discard_body", "etag", "modified_since"),
    }
)
_MAX_NOTED_KEYS = 256


def _number(text: str) -> float | None:
    """Data frames write 3 as 3.0, and a missing value as NaN."""
    number = float(text)
    return None if text == "NaN" else int(number) if number.is_integer() else number


_decode = json.JSONDecoder(parse_float=_number, parse_constant=_number).decode


def read_json_lines(lines: Iterable[NumberedLine], options: ListOptions) -> Iterator[ListEntry]:
    reader = _LineReader(options)
    for number, line in lines:
        text = line.strip(BLANKS)
        if not text or text.startswith(("#", "//")):
            continue
        try:
            if len(line) > MAX_LINE:
                raise ValueError(TOO_LONG)
            yield reader.entry(number, text)
        except ValueError as error:
            # Never the whole line: it may hold passwords.
            match = _JSON_URL.search(text)
            url = match[1] if match else "" if '"' in text else text[:QUOTED_START]
            yield ListEntry(number, url, problem=str(error))


class _LineReader:
    def __init__(self, options: ListOptions) -> None:
        self._options = options
        self._url_key = (options.column or "url").lower()
        self._noted_keys: set[str] = set()

    def entry(self, number: int, text: str) -> ListEntry:
        """Raises ValueError for a bad line."""
        if text[0].isalpha() and self._options.url_start.match(text):
            return spaced_entry(number, text)
        text = text.removesuffix(",")
        try:
            value = _decode(text)
        except json.JSONDecodeError as error:
            raise ValueError(f"not JSON: {error.msg}, at column {error.colno}") from None
        except RecursionError:
            raise ValueError("the JSON is nested too deeply") from None
        if isinstance(value, str):
            return ListEntry(number, value.strip(BLANKS))
        if not isinstance(value, dict):
            raise ValueError("expected a URL or a JSON object")
        values = {_folded(key): item for key, item in value.items() if item is not None}
        url_key, urls = self._urls(values)
        del values[url_key]
        checksums = [
            parse_checksum(str(given), key if key in ALGORITHMS else None)
            for key in _SUM_KEYS
            if (given := values.pop(key, "")) != ""
        ]
        chosen = {key: item for key, item in values.items() if self._is_option(key, item)}
        return ListEntry(
            number,
            urls[0],
            _request_options(json.dumps(chosen)) if chosen else None,
            checksums[0] if checksums else None,
            mirrors=tuple(urls[1:]),
            columns=_columns(text, {url_key, *chosen}) if self._options.keep_columns else None,
        )

    def _urls(self, values: dict[str, Any]) -> tuple[str, list[str]]:
        """The key that holds the line's URL or mirrors, and those."""
        if isinstance(url := values.get(self._url_key), str):
            return self._url_key, [url.strip(BLANKS)]
        if "first" not in values:
            raise ValueError(
                f'"{self._url_key}" is missing or no string; --column names another key'
            )
        mirrors = values["first"]
        if not isinstance(mirrors, list) or not all(isinstance(url, str) for url in mirrors):
            raise ValueError(f'"{self._url_key}" is missing, and "first" is no list of URLs')
        check_race(mirrors, hedge=None)
        return "first", [url.strip(BLANKS) for url in mirrors]

    def _is_option(self, key: str, value: Any) -> bool:
        """Data sets carry keys of their own, but a misspelt option must not pass as one."""
        if key in _RESERVED_KEYS:
            return True
        if key == "proxy":
            # Any word could be a proxy's host. And a mistyped proxy must fail, not be bypassed.
            if isinstance(value, str) and ":" in value:
                return True
            self._note_once(key, "not taking the key 'proxy' for a proxy: it has no scheme or port")
        elif key in OPTION_NAMES:
            if not (problem := _option_problem(key, json.dumps(value))):
                return True
            self._note_once(key, f"not taking the key {key!r} for the request option: {problem}")
        elif near := _near_option(key[:40]):
            if not self._options.keep_columns:
                raise ValueError(f"unknown option {key[:40]!r}; did you mean {near!r}?")
            self._note_once(
                key, f"keeping the key {key[:40]!r} as a column; the option is {near!r}"
            )
        elif not self._options.keep_columns:
            why = "as the line has a URL" if key == "first" else "which is no request option"
            self._note_once(key, f"ignoring the key {key[:40]!r}, {why}")
        return False

    def _note_once(self, key: str, text: str) -> None:
        if key not in self._noted_keys and len(self._noted_keys) < _MAX_NOTED_KEYS:
            self._noted_keys.add(key)
            self._options.note(text)


def _folded(key: str) -> str:
    return key.strip().lower()


def _columns(text: str, used_keys: set[str]) -> dict[str, Any]:
    """The line's own values as it spells them. Options are left out: they may hold passwords."""
    check_encoding(text)
    return {
        key: json_value(item)
        for key, item in json.loads(text).items()
        if _folded(key) not in used_keys and _folded(key) not in _RESERVED_KEYS
    }


@lru_cache(maxsize=256)
def _near_option(key: str) -> str | None:
    import difflib

    near = difflib.get_close_matches(key, [*_RESERVED_KEYS, *_SUM_KEYS], 1, cutoff=0.82)
    return near[0] if near else None


@lru_cache(maxsize=16)
def _option_problem(name: str, value_as_json: str) -> str | None:
    try:
        options_from_json({name: json.loads(value_as_json)})
    except RequestError as error:
        return str(error)
    return None


@lru_cache(maxsize=16)
def _request_options(text: str) -> Options:
    """Lines with equal options share one object, which the engine sets up once."""
    return options_from_json(json.loads(text))
