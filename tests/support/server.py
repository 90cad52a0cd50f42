"""A real mhs-server in a process of its own, on free ports."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tests.support.helpers import PATIENCE, fresh, wait_for
from tests.support.line import LineClient, instance_port, read_port


class Instance(NamedTuple):
    port: int
    connections: int
    pages: int
    pid: int


class Report:
    """The admin report: `text`, `instances`, their `pids` and `ports`, and the totals."""

    def __init__(self, text):
        self.text = text
        pids = dict(re.findall(r"^Instance (\d+) has pid (\d+)\.$", text, re.M))
        rows = re.findall(r"^(\d+): (\d+) connections?, (\d+) pages?\.", text, re.M)
        self.instances = [Instance(*map(int, row), int(pids[row[0]])) for row in rows]
        self.pids = [instance.pid for instance in self.instances]
        self.ports = [instance.port for instance in self.instances]
        self.connections = sum(instance.connections for instance in self.instances)
        self.pages = sum(instance.pages for instance in self.instances)
        self.scheduler_pid = int(re.search(r"^Scheduler pid is (\d+)\.$", text, re.M)[1])


def ini(settings):
    """The text of a config file for {section: {key: value}}, with free ports unless told."""
    sections = {"server": {"user_port": 0, "admin_port": 0, "drain_timeout": 1}}
    for name in re.split(r"[,\s]+", settings.get("server", {}).get("frontends", "")):
        if name in ("http", "proxy"):
            sections[f"frontend:{name}"] = {"port": 0}
    for name, values in settings.items():
        sections[name] = sections.get(name, {}) | values
    return "".join(
        f"[{name}]\n" + "".join(f"{key} = {value}\n" for key, value in values.items())
        for name, values in sections.items()
    )


class Server:
    """Runs from construction until `stop`.

    `settings` is {section: {key: value}}, or a whole config file as text or bytes. Sections can be
    keywords too: `Server(folder, engine={"retries": 2})`. `env` adds to the environment, `prefix`
    goes before the command, and `wait=False` doesn't wait for the ready line.
    """

    def __init__(self, folder, settings=None, *, env=None, prefix=(), wait=True, **sections):
        self.folder = Path(folder)
        self.config = self.folder / "mhs.ini"
        self._log = self.folder / "server.log"
        self._clients = []
        self._settings = {}
        self.configure(settings, **sections)
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*prefix, sys.executable, "-m", "mhs.cli.server", "-c", self.config],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env=os.environ | {name: str(value) for name, value in (env or {}).items()},
                start_new_session=True,
            )
        self.pid = self.process.pid
        self._stopped = False
        if wait:
            try:
                self.wait_until_ready()
            except BaseException:
                self.kill()
                raise

    def wait_until_ready(self):
        """Sets `host`, `address`, `ports`, and `user_port`, `admin_port`, `http_port` and so on."""
        facts = dict(re.findall(r"(\w+)=(\S+)", self.wait_for_log(r"ready: (host=.*)\n")[1]))
        self.host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(facts["host"], facts["host"])
        self.ports = {name: int(port) for name, port in facts.items() if name.endswith("_port")}
        vars(self).update(self.ports)
        self.address = f"{self.host}:{self.user_port}"

    def configure(self, settings=None, **sections):
        """Rewrite the config file. Sections are merged into those given before."""
        if not isinstance(settings, str | bytes):
            for name, values in ((settings or {}) | sections).items():
                self._settings[name] = self._settings.get(name, {}) | values
            settings = ini(self._settings)
        self.config.write_bytes(settings.encode() if isinstance(settings, str) else settings)

    def reload(self, settings=None, **sections):
        """`configure` and SIGHUP. Gives the log's length before it, for `wait_for_log`."""
        mark = len(self.log)
        if settings is not None or sections:
            self.configure(settings, **sections)
        self.process.send_signal(signal.SIGHUP)
        return mark

    @property
    def log(self):
        return self._log.read_text(encoding="utf-8", errors="replace")

    def wait_for_log(self, pattern, start=0, timeout=PATIENCE):
        """The match of a regular expression in the log, from the position `start` on."""

        def found():
            ended = self.process.poll() is not None
            match = re.search(pattern, self.log[start:])
            assert match or not ended, f"the server ended without {pattern!r}:\n{self.log}"
            return match

        return wait_for(found, timeout, lambda: f"{pattern!r} in the log:\n{self.log}")

    def report(self):
        return Report(fresh(lambda: read_port(self.admin_port, self.host)))

    def wait_for_report(self, condition, timeout=PATIENCE):
        """The first Report for which `condition(report)` holds."""
        return wait_for(
            lambda: condition(report := self.report()) and report,
            timeout,
            lambda: f"{self.report().text}\n{self.log}",
        )

    def instance_port(self):
        return instance_port(self.user_port, self.host)

    def client(self, port=None, **options):
        """A LineClient, closed with the server. Without `port`, it asks the user port."""
        self._clients.append(LineClient(port or self.instance_port(), self.host, **options))
        return self._clients[-1]

    def stop(self):
        """End the server by SIGTERM. Gives its exit status."""
        try:
            for client in self._clients:
                client.close()
            self.process.terminate()
            return self.process.wait(PATIENCE)
        finally:
            self.kill()

    def kill(self):
        """End the server and its instances at once."""
        if self._stopped:
            return
        self._stopped = True
        for client in self._clients:
            client.close()
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
