"""Cookie files in the Netscape format, which curl, wget and browser extensions read and write."""

import logging
import math
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

from mhs.cookies import MOST_BYTES, MOST_COOKIES, Cookie, check_cookie, whole_seconds
from mhs.encoding import encoding_of
from mhs.errors import Error, RequestError
from mhs.files import new_token

log = logging.getLogger("mhs")

Path = str | os.PathLike[str]

_HEADING = "# Netscape HTTP Cookie File"
_HTTP_ONLY = "#HttpOnly_"
_FLAGS = {"TRUE": True, "FALSE": False}
_FORM = (
    "expected the Netscape format, with tabs between domain, TRUE or FALSE, path, "
    "TRUE or FALSE, expiry in Unix seconds, name and value"
)
_LARGEST_FILE = 16 << 20
_MOST_WARNINGS = 10
_IS_HEADING = re.compile(r"#\s*(?:Netscape )?HTTP Cookie File", re.IGNORECASE).match
# wget adds any port but 80. A cookie is for all the ports of its host.
_HOST_AND_PORT = re.compile(r"([^:]+|\[.+\]):[0-9]+").fullmatch

_Key = tuple[str, str, str]


class _Line(NamedTuple):
    """A cookie, a line that can't be used, or else a comment."""

    number: int
    text: str
    cookie: Cookie | None = None
    problem: str = ""


def read_cookies(path: Path) -> list[Cookie]:
    """A line that can't be used is logged as a warning, without its text, which is a secret."""
    lines = _read_lines(path)
    unusable = [line for line in lines if line.problem]
    for line in unusable[:_MOST_WARNINGS]:
        log.warning("%s, line %d is not used: %s", path, line.number, line.problem)
    if len(unusable) > _MOST_WARNINGS:
        log.warning("%s: %d more lines are not used", path, len(unusable) - _MOST_WARNINGS)
    return [line.cookie for line in lines if line.cookie]


def _read_lines(path: Path) -> list[_Line]:
    try:
        with open(path, "rb") as file:
            data = file.read(_LARGEST_FILE + 1)
        # A cookie's value is bytes, which its server must get back as they are.
        text = data.decode(encoding_of(data) or "utf-8", "surrogateescape")
    except (OSError, UnicodeError) as error:
        raise Error(f"can't read {path}: {getattr(error, 'strerror', error)}") from None
    if len(data) > _LARGEST_FILE:
        raise RequestError(f"{path} is too large for a cookie file")
    texts = (line.lstrip(" \t\ufeff") for line in re.split(r"\r\n?|\n", text))
    lines = [_read_line(number, line) for number, line in enumerate(texts, 1) if line.strip()]
    if not any(line.cookie or _IS_HEADING(line.text) for line in lines):
        for line in lines:
            if line.problem:  # so this is some other kind of file, such as JSON
                raise RequestError(f"{path}, line {line.number}: {line.problem}")
    return lines


def _read_line(number: int, text: str) -> _Line:
    entry = text.removeprefix(_HTTP_ONLY)
    if entry.startswith("#"):
        return _Line(number, text)
    try:
        return _Line(number, text, _parse(entry, http_only=entry != text))
    except RequestError as error:
        return _Line(number, text, problem=str(error))


def _parse(entry: str, http_only: bool) -> Cookie:
    fields = [field.strip(" ") for field in entry.rstrip(" \t").split("\t")]
    if len(fields) == 6:  # the value is empty
        fields.append("")
    try:
        domain, subdomains, path, secure, expiry, name, value = fields
        with_port = _HOST_AND_PORT(domain)
        cookie = Cookie(
            name=name,
            value=value,
            domain=(with_port[1] if with_port else domain).removeprefix("."),
            path=path,
            subdomains=_FLAGS[subdomains.upper()],
            secure=_FLAGS[secure.upper()],
            http_only=http_only,
            # Writers mark a session cookie with 0, -1 or nothing.
            expires=math.inf if float(expiry or 0) <= 0 else float(expiry),
        )
    except (ValueError, KeyError):
        raise RequestError(_FORM) from None
    return check_cookie(cookie)


def write_cookies(path: Path, cookies: Iterable[Cookie]) -> None:
    """Replace the file in one step, with one that only its owner may read."""
    # No request has a path with a control character, and that would break the file's lines.
    wanted = [cookie for cookie in cookies if cookie.path.isprintable()]
    old: list[_Line] = []
    if os.path.isfile(path):
        with suppress(Error):  # it is no cookie file, so nothing in it is to be kept
            old = _read_lines(path)
    data = "\n".join([_HEADING, *_new_lines(path, wanted, old), ""]).encode(
        errors="surrogateescape"
    )
    replaces = os.path.isfile(path) or not os.path.exists(path)  # not a pipe or a device
    target = os.path.realpath(path)
    written = f"{target}.{new_token()}.part" if replaces else path
    try:
        with open(written, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
        if replaces:
            os.replace(written, target)
    except OSError as error:
        if replaces:
            with suppress(OSError):
                os.unlink(written)
        raise Error(f"can't write {path}: {error.strerror}") from None


def _new_lines(path: Path, cookies: list[Cookie], old: list[_Line]) -> list[str]:
    """Comments and unusable lines stay. So do an unchanged cookie's lines, which may have ports."""
    written: dict[_Key, list[_Line]] = {}
    for line in old:
        if line.cookie:
            written.setdefault(_key(line.cookie), []).append(line)
    texts = [line.text for line in old if not (line.cookie or _IS_HEADING(line.text))]
    # The next run must be able to load the file. Its own cookies come first, and then the newest.
    ranked = [cookie for cookie in cookies if _key(cookie) in written]
    ranked += [cookie for cookie in reversed(cookies) if _key(cookie) not in written]
    sizes = zip(ranked[:MOST_COOKIES], accumulate(cookie.size for cookie in ranked), strict=False)
    fitting = {cookie for cookie, size in sizes if size <= MOST_BYTES}
    if left_out := len(set(cookies) - fitting):
        log.warning("%s is full, so %d of the new cookies are not saved", path, left_out)
    for cookie in filter(fitting.__contains__, cookies):
        lines = written.get(_key(cookie))
        is_unchanged = lines and lines[-1].cookie == cookie
        texts += [line.text for line in lines or ()] if is_unchanged else [_line(cookie)]
    return texts


def _key(cookie: Cookie) -> _Key:
    return cookie.domain, cookie.path, cookie.name


def _line(cookie: Cookie) -> str:
    fields = (
        _HTTP_ONLY * cookie.http_only + "." * cookie.subdomains + cookie.domain,
        str(cookie.subdomains).upper(),
        cookie.path,
        str(cookie.secure).upper(),
        str(whole_seconds(cookie.expires) or 0),
        cookie.name,
        cookie.value,
    )
    return "\t".join(fields)
