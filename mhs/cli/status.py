"""mhs status."""

import argparse
import os
import sys

from mhs.cli.common import host_and_port
from mhs.errors import ConfigError, ServerError

_REPORT_TIMEOUT = 15.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-c", "--config", metavar="FILE", help="the server's config file")
    parser.add_argument(
        "--admin", metavar="HOST:PORT", type=host_and_port, help="the admin port, if not as in FILE"
    )
    parser.add_argument(
        "--hosts", action="store_true", help="show the hosts in place of the instances"
    )


def run(args: argparse.Namespace) -> int:
    from mhs.client.admin import reachable_host, read_tables
    from mhs.client.handshake import Refused, no_server
    from mhs.config.file import load_config

    server = load_config(args.config).server
    host, port = args.admin or (reachable_host(server.host), server.admin_port)
    if not port:
        raise ConfigError(f"{args.config}: admin_port is 0, so give the port with --admin")
    token = server.plain_token or os.environ.get("MHS_TOKEN", "")
    try:
        report, hosts, clients = read_tables(host, port, token, _REPORT_TIMEOUT)
    except Refused as refusal:
        hint = "" if token else " (give the server's config with -c, or set MHS_TOKEN)"
        raise ServerError(f"{refusal}{hint}") from None
    except ServerError:  # which is an OSError too
        raise
    except (OSError, UnicodeError) as error:
        raise no_server(f"{host}:{port}", error) from None
    has_clients = clients.count(b"\n") > 2  # the heading, and the columns' titles
    parts = [hosts, clients] if args.hosts else [report, clients] if has_clients else [report]
    sys.stdout.buffer.write(b"\n".join(parts))
    return 0
