"""A real nginx that serves a folder over HTTP/1.1, and over TLS with HTTP/2."""

import os
import re
import subprocess
from pathlib import Path

from tests.support.helpers import accepts, free_port, missing, require, wait_for

# Without a master process nginx keeps the caller's user, so it can read what the test can.
_CONFIG = """
daemon off;
master_process off;
pid "{folder}/nginx.pid";
error_log stderr;
events {{ worker_connections 1000; }}
http {{
    types {{ text/html html; text/css css; text/plain txt; image/png png; }}
    default_type application/octet-stream;
    log_format tests '$server_protocol $status $connection $request_uri';
    access_log "{folder}/access.log" tests;
    client_body_temp_path "{folder}/temp";
    proxy_temp_path "{folder}/temp";
    fastcgi_temp_path "{folder}/temp";
    uwsgi_temp_path "{folder}/temp";
    scgi_temp_path "{folder}/temp";
    keepalive_requests 1000000;
    server {{
        listen 127.0.0.1:{port};
        listen 127.0.0.1:{tls_port} ssl{http2};
        ssl_certificate "{authority.server_cert}";
        ssl_certificate_key "{authority.server_key}";
        root "{root}";
        {extra}
    }}
}}
"""


def real_site():
    """The folder of a real web site: Python's manual, as Debian packages it."""
    sites = sorted(Path("/usr/share/doc").glob("python3*/html/index.html"))
    return sites[-1].parent.resolve() if sites else missing("python3-doc is not installed")


class Nginx:
    """Runs from construction until `stop`. `extra` goes into the `server` block."""

    def __init__(self, folder, root, authority, extra=""):
        program = require("nginx")
        self.root = Path(root)
        self.ca_file = authority.ca_file
        self._folder = folder = Path(folder)
        self.port, self.tls_port = free_port(), free_port()
        banner = subprocess.run([program, "-v"], capture_output=True, text=True).stderr
        version = tuple(map(int, re.search(r"(\d+)\.(\d+)\.(\d+)", banner).groups()))
        (folder / "nginx.conf").write_text(
            _CONFIG.format(
                folder=folder,
                root=os.path.abspath(root),
                port=self.port,
                tls_port=self.tls_port,
                http2="; http2 on" if version >= (1, 25, 1) else " http2",
                authority=authority,
                extra=extra,
            )
        )
        with (folder / "error.log").open("wb") as log:
            command = [program, "-p", folder, "-c", folder / "nginx.conf", "-e", "stderr"]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=log)
        try:
            wait_for(self._ready)
        except BaseException:
            self.stop()
            raise

    def _ready(self):
        assert self.process.poll() is None, (self._folder / "error.log").read_text()
        return accepts(self.port) and accepts(self.tls_port)

    def url(self, path="/", *, tls=False):
        base = f"https://127.0.0.1:{self.tls_port}" if tls else f"http://127.0.0.1:{self.port}"
        return f"{base}/{str(path).lstrip('/')}"

    @property
    def requests(self):
        """For each finished request, four strings: protocol, status, connection, target."""
        lines = (self._folder / "access.log").read_text().splitlines()
        return [tuple(line.split(" ", 3)) for line in lines]

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
