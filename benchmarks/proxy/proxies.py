"""The contenders. Each is a context manager that gives a running proxy with no cache and no log."""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks import tools
from benchmarks.processes import free_ports, spawn, wait_for
from benchmarks.report import BenchmarkError, note
from benchmarks.server import mhs_server

# mitmproxy pins its libraries tightly, so it has an environment of its own.
_MITMPROXY = Path(sys.prefix) / "mitmproxy"

# It needs no file, since as root it would drop its rights. And it asks no real name server.
_SQUID_CONFIG = """
http_port 127.0.0.1:{port}
http_access allow localhost
cache deny all
cache_mem 0
access_log none
cache_log /dev/null
pid_filename none
netdb_filename none
pinger_enable off
dns_nameservers 127.0.0.1
visible_hostname localhost
max_filedescriptors 16384
"""


class RunningProxy(NamedTuple):
    pid: int
    port: int
    ca_file: str | None = None  # if it intercepts


@contextmanager
def mhs(work, origin, intercept=False):
    settings = {"port": 0, "connect_ports": "any", "intercept": intercept, "ca_dir": work / "ca"}
    sections = {"server": {"frontends": "line, proxy"}, "engine": {"ca_file": origin.ca_file}}
    with mhs_server(work, sections | {"frontend:proxy": settings}) as server:
        ca_file = str(work / "ca/ca.pem") if intercept else None
        yield RunningProxy(server.pid, server.proxy_port, ca_file)


@contextmanager
def squid(work, origin):
    [port] = free_ports(1)
    with tempfile.NamedTemporaryFile("w", suffix=".conf") as config:
        config.write(_SQUID_CONFIG.format(port=port))
        config.flush()
        os.chmod(config.name, 0o644)
        with _listening([tools.find("squid"), "-N", "-f", config.name], port, work) as pid:
            yield RunningProxy(pid, port)


@contextmanager
def mitmproxy(work, origin, intercept=True):
    [port], folder = free_ports(1), work / "mitmproxy"
    command = [mitmdump(), "--quiet", "--listen-host", "127.0.0.1", "--listen-port", port]
    command += ["--set", f"confdir={folder}"]
    command += ["--set", f"ssl_verify_upstream_trusted_ca={origin.ca_file}"]
    with _listening(command, port, work) as pid:
        yield RunningProxy(pid, port, str(folder / "mitmproxy-ca-cert.pem"))


def mitmdump():
    program = _MITMPROXY / "bin/mitmdump"
    if not program.exists():
        note(f"proxy: installing mitmproxy into {_MITMPROXY}")
        install = [_MITMPROXY / "bin/pip", "install", "--quiet", "--disable-pip-version-check"]
        for command in ([sys.executable, "-m", "venv", _MITMPROXY], [*install, "mitmproxy"]):
            if subprocess.run(command, stdout=sys.stderr).returncode:
                raise BenchmarkError("pip could not install mitmproxy")
    return program


def version_of(program):
    words = subprocess.run([program, "--version"], capture_output=True, text=True).stdout.split()
    return next(word for word in words if word[0].isdigit())


@contextmanager
def _listening(command, port, work):
    log = work / "peer.log"

    def accepts():
        if child.poll() is not None:
            raise BenchmarkError(f"{command[0]} did not start: {log.read_text()}")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with log.open("w") as output, spawn(command, stdout=output, stderr=output) as child:
        wait_for(accepts, f"{command[0]} to listen")
        yield child.pid
