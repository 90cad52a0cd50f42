"""The WSGI application."""

import contextlib
import os
from collections.abc import Callable, Iterable
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qs

from mhs.config import ServerSettings
from mhs.config.file import load_config
from mhs.errors import ConfigError, Error
from mhs.text import one_line
from mhs_frontends.launcher.control import ServerControl
from mhs_frontends.launcher.gate import Environ, refusal

StartResponse = Callable[[str, list[tuple[str, str]]], Any]
FilePath = str | os.PathLike[str]

_USAGE = "expected GET /startMHS?command=start or command=status"
_HEADERS = [
    ("Content-Type", "text/plain; charset=utf-8"),
    ("Cache-Control", "no-store"),
    ("X-Content-Type-Options", "nosniff"),
]
_EXTRA_HEADERS = {
    HTTPStatus.UNAUTHORIZED: [("WWW-Authenticate", "Bearer")],
    HTTPStatus.METHOD_NOT_ALLOWED: [("Allow", "GET")],
}


def make_application(
    config: FilePath | None = None, log: FilePath | None = None
) -> Callable[[Environ, StartResponse], Iterable[bytes]]:
    """A WSGI application that starts `mhs-server -c config`, with its output appended to `log`."""
    return Launcher(config, log)


class Launcher:
    def __init__(self, config: FilePath | None, log: FilePath | None) -> None:
        self._config = None if config is None else os.path.abspath(config)
        self.control = ServerControl(self._config, None if log is None else os.path.abspath(log))
        self._server: ServerSettings | None = None
        self._refresh()

    def _refresh(self) -> None:
        # While the file is bad, the last good one says who may call. A start then gives the cause.
        with contextlib.suppress(ConfigError):
            self._server = load_config(self._config).server

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        status, *lines = self._answer(environ)
        body = "".join(f"{one_line(str(line))}\n" for line in lines).encode()
        headers = [*_HEADERS, *_EXTRA_HEADERS.get(status, ()), ("Content-Length", str(len(body)))]
        start_response(f"{status.value} {status.phrase}", headers)
        return [] if environ["REQUEST_METHOD"] == "HEAD" else [body]

    def _answer(self, environ: Environ) -> tuple[Any, ...]:
        """The status, and the lines of the body."""
        self._refresh()
        server = self._server
        if refused := refusal(server or ServerSettings(), environ):
            return refused
        path = environ.get("PATH_INFO", "").rstrip("/")
        if path != "/startMHS" and (path or not environ.get("SCRIPT_NAME")):
            return HTTPStatus.NOT_FOUND, _USAGE
        if environ["REQUEST_METHOD"] != "GET":
            return HTTPStatus.METHOD_NOT_ALLOWED, _USAGE
        command = parse_qs(environ.get("QUERY_STRING", "")).get("command")
        if command not in (["start"], ["status"]):
            return HTTPStatus.BAD_REQUEST, _USAGE
        try:
            ports = self.control.find(server)
            if command == ["status"]:
                return (HTTPStatus.OK, "running", *ports) if ports else (HTTPStatus.OK, "stopped")
            return HTTPStatus.OK, *(ports or self.control.start(server))
        except (Error, OSError) as error:
            return HTTPStatus.SERVICE_UNAVAILABLE, error
