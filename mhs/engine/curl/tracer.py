"""A hop's heads as libcurl sends and receives them, written as `curl -v` does, but without secrets.

Each head is passed on whole and under its URL, since many hops run at once.
"""

import re
from collections.abc import Callable

import pycurl

from mhs.http.hops import OnTrace
from mhs.text import one_line, redact

_MARKS = {pycurl.INFOTYPE_HEADER_OUT: ">", pycurl.INFOTYPE_HEADER_IN: "<"}
_MOST_BYTES = 512 * 1024  # for one hop: an FTP server may talk for ever
_STARS = "***"
_SECRET_NAME = re.compile(
    r"auth(?!enticate|or(?!i[sz]))|key|token|secret|pass|pwd|sess|sig(?![a-z])|signature|"
    r"credential|jwt|[cx]srf|^code$",
    re.IGNORECASE,
)
_PARAMETER = re.compile(r"(?<=[?&#])([^=&#?\s]+)=[^&#\s]*")
_COOKIE = re.compile(r"(\s*(?:[^=;]*=)?)[^;]+")
_SCHEME = re.compile(r"(Basic|Bearer|Digest|Negotiate|NTLM) ", re.IGNORECASE)
_HEADER = re.compile(r"([^\s:]+):\s*(.*)")
_FTP_LOGIN = re.compile(r"(PASS|ACCT) .*")


class Tracer:
    def __init__(self, url: str, on_trace: OnTrace, also: Callable[[int, bytes], None]) -> None:
        """`also` hears all that libcurl tells, too."""
        self._title = f"* {_without_secret_parameters(url)}"
        self._on_trace = on_trace
        self._also = also
        self._kind = pycurl.INFOTYPE_HEADER_OUT
        self._head = bytearray()
        self._room = _MOST_BYTES

    def hear(self, kind: int, data: bytes) -> None:
        """libcurl's debug callback. A head may come in pieces."""
        self._also(kind, data)
        if kind not in _MARKS or self._room <= 0:
            return
        if kind != self._kind:
            self.flush()
        self._kind = kind
        self._head += data
        self._room -= len(data)
        if self._head.endswith((b"\n\r\n", b"\n\n")):
            self.flush()

    def flush(self) -> None:
        """Pass on what has come, even if it is no whole head."""
        text = self._head.decode(errors="backslashreplace").rstrip("\r\n")
        self._head.clear()
        if text:
            mark = _MARKS[self._kind]
            lines = (f"{mark} {starred(line)}" for line in re.split(r"\r?\n", text))
            self._on_trace("".join(f"{one_line(line)}\n" for line in (self._title, *lines, mark)))


def starred(line: str) -> str:
    """A line of a head, or of FTP's talk, without what looks like a secret."""
    if login := _FTP_LOGIN.fullmatch(line):
        return f"{login[1]} {_STARS}"
    header = _HEADER.fullmatch(line)
    if not header:
        return _without_secret_parameters(line)
    name, value = header.groups()
    if name.lower() in ("cookie", "set-cookie"):  # the rest of Set-Cookie is its attributes
        value = _COOKIE.sub(rf"\1{_STARS}", value, count=int(name.lower() == "set-cookie"))
    elif _SECRET_NAME.search(name):
        scheme = _SCHEME.match(value)
        value = (scheme[0] if scheme else "") + _STARS
    else:
        value = _without_secret_parameters(redact(value) if "//" in value[:10] else value)
    return line[: header.start(2)] + value


def _without_secret_parameters(text: str) -> str:
    return _PARAMETER.sub(
        lambda found: f"{found[1]}={_STARS}" if _SECRET_NAME.search(found[1]) else found[0], text
    )
