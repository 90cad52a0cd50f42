"""An mhs-server on free ports."""

import configparser
import re
import socket
import tempfile
from contextlib import contextmanager
from pathlib import Path

from benchmarks.checkout import THIS
from benchmarks.processes import spawn, wait_for
from benchmarks.report import BenchmarkError

WITH_HTTP = {"server": {"frontends": "line, http"}, "frontend:http": {"port": 0}}


class Server:
    def __init__(self, work, sections):
        self.config = work / "mhs.ini"
        self.log = work / "mhs.log"
        self._settings = configparser.ConfigParser(interpolation=None)
        self.configure({"server": {"user_port": 0, "admin_port": 0}})
        self.configure(sections)

    def configure(self, sections):
        """Change the config file, which the server reads at its start and on SIGHUP."""
        self._settings.read_dict(sections)
        draft = self.config.with_suffix(".new")  # or an earlier reload could find it empty
        with draft.open("w") as file:
            self._settings.write(file)
        draft.replace(self.config)

    def await_ready(self, child):
        def ready():
            if child.poll() is not None:
                raise BenchmarkError(f"mhs-server did not start: {self.log.read_text()}")
            return re.search(r"ready: (.*)\n", self.log.read_text())

        facts = dict(re.findall(r"(\w+)=(\S+)", wait_for(ready, "mhs-server to be ready")[1]))
        self.pid = child.pid
        self.port = int(facts["user_port"])
        self.admin_port = int(facts["admin_port"])
        self.http_port = int(facts.get("http_port", 0))
        self.proxy_port = int(facts.get("proxy_port", 0))

    def instances(self):
        return read_instances(self.admin_port)


def read_instances(admin_port):
    """Each instance's port and process id, from the admin report."""
    with socket.create_connection(("127.0.0.1", admin_port), timeout=30) as connection:
        report = connection.makefile().read()
    pairs = re.findall(r"Instance (\d+) has pid (\d+)", report)
    return {int(port): int(pid) for port, pid in pairs}


@contextmanager
def mhs_server(work, sections=None, checkout=THIS, **popen):
    """A running server with the default config, but for free ports and `sections`."""
    server = Server(Path(tempfile.mkdtemp(dir=work)), sections or {})
    command = [*checkout.command("mhs-server"), "-c", server.config]
    with (
        server.log.open("w") as log,
        spawn(command, stderr=log, env=checkout.environment(), **popen) as child,
    ):
        server.await_ready(child)
        try:
            yield server
        except BenchmarkError as error:
            end = "\n".join(server.log.read_text().splitlines()[-20:])
            raise BenchmarkError(f"{error}\nThe server's log ends:\n{end}") from None
