"""The fast origin: nginx with one worker, over HTTP/1.1, and over TLS with HTTP/2."""

import os
import socket
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import trustme

from benchmarks import tools
from benchmarks.processes import free_ports, spawn, wait_for
from benchmarks.report import BenchmarkError

# Without a master process, nginx serves as the calling user and can read a private folder.
# `user` only names the owner of its temporary folder: a user namespace has no user but root.
_CONFIG = """
daemon off;
master_process off;
user root;
pid nginx.pid;
error_log error.log;
events {{ worker_connections {connections}; }}
http {{
    access_log off;
    default_type text/html;
    types {{
        text/html html; text/css css; text/javascript js; text/plain txt py; image/png png;
        image/svg+xml svg; application/xml xml; application/gzip gz;
    }}
    gzip_static on;
    keepalive_requests {requests};
    open_file_cache max={open_files};
    client_body_temp_path temp;
    fastcgi_temp_path temp;
    proxy_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    root "{root}";
    server {{
        listen {address}:{plain} backlog={connections};
        {more_listening}
        sendfile on;
        tcp_nopush on;
    }}
    server {{
        listen {address}:{tls} ssl http2 backlog={connections};
        ssl_protocols TLSv1.2 TLSv1.3;
        ssl_certificate server.pem;
        ssl_certificate_key server.pem;
    }}
}}
"""


class Nginx(NamedTuple):
    root: Path  # files put here are served
    http: str  # base URLs, without a slash at the end
    https: str
    ca_file: str
    pid: int


@contextmanager
def nginx(
    work,
    address="127.0.0.1",
    certified_name="127.0.0.1",
    connections=1000,
    requests=10**8,
    more_addresses=(),
):
    """After `requests` on one connection it closes that, which HTTP/2 announces with GOAWAY."""
    home = work / "nginx"
    root = home / "root"
    root.mkdir(parents=True)
    authority = trustme.CA()
    authority.cert_pem.write_to_path(home / "ca.pem")
    certificate = authority.issue_cert(certified_name)
    certificate.private_key_and_cert_chain_pem.write_to_path(home / "server.pem")
    plain, tls = free_ports(2)
    open_files = os.sysconf("SC_OPEN_MAX") // 2
    config = home / "nginx.conf"
    limits = {"open_files": open_files, "connections": connections, "requests": requests}
    more = " ".join(f"listen {each}:{plain};" for each in more_addresses)
    places = {"address": address, "plain": plain, "tls": tls, "more_listening": more}
    config.write_text(_CONFIG.format(root=root, **places, **limits))
    log = home / "error.log"

    def listening():
        if child.poll() is not None:
            raise BenchmarkError(f"nginx did not start: {log.read_text()}")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", tls)) == 0

    command = [tools.find("nginx"), "-p", home, "-c", config]
    with log.open("a") as errors, spawn(command, stderr=errors) as child:
        wait_for(listening, "nginx to listen")
        yield Nginx(
            root,
            f"http://127.0.0.1:{plain}",
            f"https://127.0.0.1:{tls}",
            str(home / "ca.pem"),
            child.pid,
        )
