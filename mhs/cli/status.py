"""mhs status."""

import argparse
import os
import socket
import sys

from mhs.cli.common import host_and_port
from mhs.errors import ConfigError, ServerError

_PATIENCE = 15.0
_LARGEST_REPORT = 1 << 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-c", "--config", metavar="FILE", help="the server's config file")
    parser.add_argument(
        "--admin", metavar="HOST:PORT", type=host_and_port, help="the admin port, if not as in FILE"
    )


def run(args: argparse.Namespace) -> int:
    from mhs.client.handshake import no_server
    from mhs.config.file import load_config

    server = load_config(args.config).server
    reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(server.host, server.host)
    host, port = args.admin or (reachable, server.admin_port)
    if not port:
        raise ConfigError(f"{args.config}: admin_port is 0, so give the port with --admin")
    token = server.token or os.environ.get("MHS_TOKEN", "")
    try:
        with socket.create_connection((host, port), _PATIENCE) as sock, sock.makefile("rb") as file:
            sock.sendall(f"auth: {token}\n".encode())
            report = file.read(_LARGEST_REPORT)
    except (OSError, UnicodeError) as error:
        raise no_server(host, port, error) from None
    if report.endswith(b"\n-Error-\n"):
        reason = report.decode(errors="replace").partition("\n")[0]
        hint = "" if token else " (give the server's config with -c, or set MHS_TOKEN)"
        raise ServerError(f"the server refused: {reason}{hint}")
    if not report.startswith(b"MultiHttpServer "):
        raise ServerError(f"{host}:{port} is not the admin port of an mhs server")
    sys.stdout.buffer.write(report)
    return 0
