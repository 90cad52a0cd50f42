"""Finding the server of a config file, and starting it exactly once.

The admin port says whether a server runs, whoever started it. Starts are serialised by a lock on a
file, which holds across threads, processes and launchers, and which a crash releases. That file
also records how the last start went: the ports, since the config may leave them to chance or be
edited later, or the cause of failure, which all who waited for that start share.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import re
import stat
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import IO, Any, NamedTuple

from mhs.client.admin import reachable_host, read_report
from mhs.client.handshake import Refused
from mhs.config import ServerSettings
from mhs.errors import ServerError

_TIME_TO_ANSWER = 5.0
_TIME_TO_START = 30.0
_POLL = 0.01
_CGI_PREFIXES = ("HTTP_", "QUERY_", "REQUEST_", "REMOTE_", "SCRIPT_", "CONTENT_", "PATH_")


class Ports(NamedTuple):
    user: int
    admin: int


class ServerControl:
    def __init__(self, config: str | None, log: str | None) -> None:
        """Both paths are absolute. The methods raise ServerError or OSError."""
        self._config = config
        self._log = log
        self._name = hashlib.sha256(os.fsencode(os.path.realpath(config or "/"))).hexdigest()[:16]

    @property
    def log(self) -> Path:
        return Path(self._log) if self._log else _private_folder() / f"{self._name}.log"

    def _record_path(self) -> Path:
        return _private_folder() / f"{self._name}.json"

    def _record(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self._record_path().read_bytes()))
        except (FileNotFoundError, ValueError):
            return {}

    def find(self, server: ServerSettings | None) -> Ports | None:
        """The ports of the server, if it runs."""
        record, token = self._record(), server.plain_token if server else ""
        if "ports" in record and _is_alive(record["pid"]):
            found = _ask(record["host"], Ports(*record["ports"]), token, record["pid"])
            if found:
                return found
        if server and server.admin_port:
            return _ask(server.host, Ports(server.user_port, server.admin_port), token)
        return None

    def start(self, server: ServerSettings | None) -> Ports:
        """Start the server unless it runs, and wait until it is ready."""
        before = self._record()
        with open(self._record_path(), "a", opener=_privately) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            found = self.find(server)
            if found:
                return found
            record = self._record()
            if record == before or "cause" not in record:
                record = self._launch()
                file.truncate(0)
                json.dump(record, file)
        if "cause" not in record:
            return Ports(*record["ports"])
        found = self.find(server)  # somebody may have started it by hand just then
        if not found:
            raise ServerError(record["cause"])
        return found

    def _launch(self) -> dict[str, Any]:
        options = ["-c", self._config] if self._config else []
        with open(self.log, "ab", opener=_privately) as log, open(self.log, "rb") as lines:
            lines.seek(0, os.SEEK_END)
            process = subprocess.Popen(
                [_python(), "-m", "mhs.cli.server", *options],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env=_environment(),
                start_new_session=True,
            )
            try:
                return {"pid": process.pid, **_outcome(process, lines)}
            finally:
                threading.Thread(target=process.wait, daemon=True).start()


def _outcome(process: "subprocess.Popen[bytes]", log: IO[bytes]) -> dict[str, Any]:
    ready = rf"ready: host=(\S+) user_port=(\d+) admin_port=(\d+) .*pid={process.pid}\n"
    end = time.monotonic() + _TIME_TO_START
    text = ""
    while time.monotonic() < end:
        status = process.poll()
        text += log.read().decode(errors="replace")
        if status is not None:
            last = re.findall(r"^mhs-server: (.*)", text, re.MULTILINE) or text.splitlines()
            return {"cause": last[-1] if last else f"the server ended with status {status}"}
        if match := re.search(ready, text):
            return {"host": match[1], "ports": [int(match[2]), int(match[3])]}
        time.sleep(_POLL)
    process.kill()
    return {"cause": f"the server was not ready after {_TIME_TO_START:g} s"}


def _ask(host: str, ports: Ports, token: str, pid: int | None = None) -> Ports | None:
    """The true ports of the server that is thought to have `ports` and `pid`, if it is there."""
    try:
        report = read_report(reachable_host(host), ports.admin, token, _TIME_TO_ANSWER)
    except TimeoutError:
        raise ServerError(f"the admin port, {host}:{ports.admin}, gives no answer") from None
    except Refused:  # a server that doesn't trust this machine runs all the same
        return ports if ports.user else None
    except (OSError, UnicodeError):  # also the ServerError for a port that is somebody else's
        return None
    return Ports(report.user_port, report.admin_port) if pid in (None, report.pid) else None


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def _privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _private_folder() -> Path:
    folder = Path(tempfile.gettempdir(), f"mhs-{os.getuid()}")
    with contextlib.suppress(FileExistsError):
        folder.mkdir(0o700)
    facts = folder.lstat()
    if not stat.S_ISDIR(facts.st_mode) or facts.st_uid != os.getuid() or facts.st_mode & 0o022:
        raise ServerError(f"{folder} must be a folder that only this user can write to")
    return folder


def _python() -> str:
    # In a web server that embeds Python, sys.executable is the web server.
    if os.path.basename(sys.executable or "").lower().startswith("python"):
        return sys.executable
    return os.path.join(sys.exec_prefix, "bin", f"python3.{sys.version_info.minor}")


def _environment() -> dict[str, str]:
    # Under CGI the request is in the environment, where a header could pose as HTTP_PROXY.
    request = _CGI_PREFIXES if "REQUEST_METHOD" in os.environ else ()
    return {k: v for k, v in os.environ.items() if not k.startswith(("NOTIFY_SOCKET", *request))}
