"""mhs-launcher: the application on a small web server of its own, on loopback."""

import argparse
import contextlib
import logging
import os
import signal
import socketserver
import threading
from collections.abc import Sequence
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

from mhs import settings
from mhs.cli.common import run_command
from mhs.config.file import load_config
from mhs.errors import ServerError
from mhs.version import VERSION
from mhs_frontends.launcher.application import Launcher

log = logging.getLogger("mhs")

_HOST = "127.0.0.1"
_MOST_THREADS = 128  # further callers wait in the kernel's queue


class _Handler(WSGIRequestHandler):
    timeout = 10

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # the caller has left, or says nothing
            super().handle()

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        log.info("answered %s with %s", self.client_address[0], getattr(code, "value", code))

    def log_message(self, format: str, *args: Any) -> None:
        """These would quote the request, into which someone may have put the token."""


class _LauncherServer(socketserver.ThreadingMixIn, WSGIServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, port: int) -> None:
        self._room = threading.Semaphore(_MOST_THREADS)
        super().__init__((_HOST, port), _Handler)

    def server_bind(self) -> None:
        # HTTPServer's own would look the address up in DNS.
        socketserver.TCPServer.server_bind(self)
        self.server_name, self.server_port = _HOST, self.socket.getsockname()[1]
        self.setup_environ()

    def process_request(self, request: Any, client_address: Any) -> None:
        self._room.acquire()
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        super().shutdown_request(request)
        self._room.release()


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="mhs-launcher", description="Start the mhs server on GET /startMHS?command=start."
    )
    parser.add_argument("-c", "--config", metavar="FILE", help="the server's config file")
    parser.add_argument(
        "--port", metavar="N", type=settings.port, default=2003, help="on loopback (default: 2003)"
    )
    parser.add_argument("--log", metavar="FILE", help="the server's log (default: a temp file)")
    parser.add_argument("--version", action="version", version=f"mhs {VERSION}")
    args = parser.parse_args(argv)
    return run_command(parser.prog, lambda: _run(args))


def _run(args: argparse.Namespace) -> int:
    load_config(args.config)
    launcher = Launcher(args.config, args.log)
    try:
        server = _LauncherServer(args.port)
    except OSError as error:
        raise ServerError(f"can't listen on {_HOST}:{args.port}: {error.strerror}") from None
    logging.basicConfig(level=logging.INFO, format="%(asctime)s [%(process)d] %(message)s")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    with server, contextlib.suppress(KeyboardInterrupt):
        server.set_app(launcher)
        log.info("the server will log to %s", launcher.control.log)
        log.info("ready: host=%s launcher_port=%d pid=%d", _HOST, server.server_port, os.getpid())
        server.serve_forever(poll_interval=3600)
    return 0
