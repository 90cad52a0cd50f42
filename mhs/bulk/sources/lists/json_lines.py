"""JSON Lines: on each line a URL or its mirrors, with options, a checksum and keys of its own."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from mhs.bulk.model import ALGORITHMS, ListEntry, parse_checksum
from mhs.bulk.sources.lists.columns import check_encoding, json_value
from mhs.bulk.sources.lists.list_file import BLANKS, MAX_LINE, TOO_LONG, NumberedLine
from mhs.bulk.sources.lists.options import NEED_CONSENT, ListOptions, OncePerKey
from mhs.bulk.sources.lists.plain import QUOTED_START, spaced_entry
from mhs.errors import RequestError
from mhs.request import OPTION_NAMES, Options, check_race, options_from_json

_JSON_URL = re.compile(r'(?:"url"\s*:|"first"\s*:\s*\[)\s*"([^"]*)"')
_SUM_KEYS = (*ALGORITHMS, "checksum")
_OPTION_KEYS = frozenset({*OPTION_NAMES, "body_base64"})
_MAY_HOLD_SECRETS = ("auth", "headers")  # never kept as columns, even with a value that is wrong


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
        self._note_once = OncePerKey(options.note)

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
        given = {key: item for key, item in values.items() if self._is_option(number, key, item)}
        chosen = {key: item for key, item in given.items() if not self._is_overruled(key)}
        return ListEntry(
            number,
            urls[0],
            _request_options(json.dumps(chosen)) if chosen else None,
            checksums[0] if checksums else None,
            mirrors=tuple(urls[1:]),
            columns=_columns(text, {url_key, *given}) if self._options.keep_columns else None,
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

    def _is_option(self, number: int, key: str, value: Any) -> bool:
        """Data sets carry keys of their own, but a mistyped option must not pass as one."""
        options = self._options
        if key in NEED_CONSENT:
            if not (options.has_consent or options.keep_columns):
                otherwise = "--keep-columns to keep it as data"
                raise options.lacks_consent(number, f"the key {key!r}", otherwise)
            return options.has_consent
        if key in _OPTION_KEYS:
            if key in _MAY_HOLD_SECRETS or not (problem := _option_problem(key, json.dumps(value))):
                return True
        elif (near := _near_option(key[:40])) and (options.has_consent or near not in NEED_CONSENT):
            problem = f"unknown option {key[:40]!r}; did you mean {near!r}?"
        else:
            if not options.keep_columns:
                why = "as the line has a URL" if key == "first" else "which is no request option"
                self._note_once(key, f"ignoring the key {key[:40]!r}, {why}")
            return False
        if not options.keep_columns:
            raise ValueError(f"{problem} (if it is data, give --keep-columns)")
        self._note_once(key, f"keeping the key {key[:40]!r} as a column: {problem}")
        return False

    def _is_overruled(self, key: str) -> bool:
        if flag := self._options.overruled.get(key):
            self._note_once(key, f"ignoring the key {key!r}, since the command has {flag}")
        return bool(flag)


def _folded(key: str) -> str:
    return key.strip().lower()


def _columns(text: str, used_keys: set[str]) -> dict[str, Any]:
    """The line's own values as it spells them. Options are left out: they may hold passwords."""
    check_encoding(text)
    return {
        key: json_value(item)
        for key, item in json.loads(text).items()
        if _folded(key) not in used_keys
    }


@lru_cache(maxsize=256)
def _near_option(key: str) -> str | None:
    import difflib

    near = difflib.get_close_matches(key, [*_OPTION_KEYS, *_SUM_KEYS], 1, cutoff=0.82)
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
