"""The name server, and nginx as every host at once."""

import gzip
from contextlib import contextmanager

import trustme

from benchmarks import tools
from benchmarks.processes import spawn, wait_for
from benchmarks.wide import name_server
from benchmarks.wide.model import DOMAIN
from benchmarks.zipf import model

_CONFIG = """
daemon off;
master_process off;
user root;
pid nginx.pid;
error_log error.log;
events {{ worker_connections 15000; }}
http {{
    map $connection_requests$ssl_session_reused $is_resumed {{ 1r 1; default 0; }}
    log_format mark r;
    access_log resumed.log mark if=$is_resumed;
    default_type text/html;
    gzip_static on;
    open_file_cache max=1000;
    client_body_temp_path temp;
    fastcgi_temp_path temp;
    proxy_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    server {{
        listen {http1} ssl backlog=4096;
        listen {http2} ssl http2 backlog=4096;
        ssl_protocols TLSv1.2 TLSv1.3;
        ssl_certificate server.pem;
        ssl_certificate_key server.pem;
        root root;
        rewrite -(.*) /$1 break;
    }}
}}
"""


def serve_names(web):
    return name_server.serve_model(model.SkewedWeb(*web))


@contextmanager
def origin(home):
    """nginx's process. It sends its own certificate and an intermediate one, under `ca.pem`."""
    (home / "root").mkdir(parents=True)
    for number, body in enumerate(model.bodies()):
        (home / f"root/{number:02}.html").write_bytes(body)
        (home / f"root/{number:02}.html.gz").write_bytes(gzip.compress(body))
    authority = trustme.CA()
    authority.cert_pem.write_to_path(home / "ca.pem")
    certificate = authority.create_child_ca().issue_cert(f"*.{DOMAIN}")
    certificate.private_key_and_cert_chain_pem.write_to_path(home / "server.pem")
    (home / "nginx.conf").write_text(_CONFIG.format(http1=model.HTTP1_PORT, http2=model.HTTP2_PORT))
    with spawn([tools.find("nginx"), "-p", home, "-c", home / "nginx.conf"]) as child:
        wait_for((home / "nginx.pid").exists, "nginx to listen")
        yield child


def resumed_sessions(home):
    return len((home / "resumed.log").read_text().splitlines())
