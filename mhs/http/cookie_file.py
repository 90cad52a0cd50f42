"""Cookie files in the Netscape format, which curl, wget and browser extensions read and write."""

import math
import os
from collections.abc import Iterable
from contextlib import suppress

from mhs.cookies import Cookie, check_cookie, whole_seconds
from mhs.encoding import encoding_of
from mhs.errors import Error, RequestError
from mhs.files import new_token

Path = str | os.PathLike[str]

_HEADING = "# Netscape HTTP Cookie File\n"
_HTTP_ONLY = "#HttpOnly_"
_FLAGS = {"TRUE": True, "FALSE": False}
_FORM = (
    "expected the Netscape format, with tabs between domain, TRUE or FALSE, path, "
    "TRUE or FALSE, expiry in Unix seconds, name and value"
)
_LARGEST_FILE = 16 << 20


def read_cookies(path: Path) -> list[Cookie]:
    try:
        with open(path, "rb") as file:
            data = file.read(_LARGEST_FILE + 1)
        # A cookie's value is bytes, which its server must get back as they are.
        text = data.decode(encoding_of(data) or "utf-8", "surrogateescape")
    except (OSError, UnicodeError) as error:
        raise Error(f"can't read {path}: {getattr(error, 'strerror', error)}") from None
    if len(data) > _LARGEST_FILE:
        raise RequestError(f"{path} is too large for a cookie file")
    cookies = []
    for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        entry = line.lstrip(" \t\ufeff").removeprefix(_HTTP_ONLY)
        if entry.strip() and not entry.startswith("#"):
            try:
                cookies.append(_parse(entry, http_only=line.lstrip(" \t\ufeff") != entry))
            except RequestError as error:
                raise RequestError(f"{path}, line {number}: {error}") from None
    return cookies


def _parse(entry: str, http_only: bool) -> Cookie:
    fields = [field.strip(" ") for field in entry.rstrip(" \t").split("\t")]
    if len(fields) == 6:  # the value is empty
        fields.append("")
    try:
        domain, subdomains, path, secure, expiry, name, value = fields
        cookie = Cookie(
            name=name,
            value=value,
            domain=domain.removeprefix("."),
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
    lines = [_line(cookie) for cookie in cookies if cookie.path.isprintable()]
    data = "".join([_HEADING, *lines]).encode(errors="surrogateescape")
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
    return "\t".join(fields) + "\n"
