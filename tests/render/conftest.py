"""Each browser runs in a network namespace that has only loopback, and the tests' web server."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.helpers import missing, require

# The name server is the address at which the web server notes all that arrives.
_SET_UP = """
set -e
"$1" link set lo up
mount --bind "$2" /etc/resolv.conf
if [ -d /var/run/nscd ]; then mount -t tmpfs none /var/run/nscd; fi
shift 2
exec "$@"
"""


class Web:
    url = "http://127.0.0.1:8000"

    def __init__(self, root, log, enter):
        self.root = root
        self.enter = enter  # before a command, it runs that in the namespace
        self._log = log

    def publish(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text, encoding="utf-8")

    def command(self, *arguments):
        return [*self.enter, sys.executable, "-m", "mhs.cli.main", *map(str, arguments)]

    def mhs(self, *arguments, **options):
        command = self.command(*arguments)
        return subprocess.run(command, capture_output=True, text=True, timeout=110, **options)

    def requests(self, path=""):
        """Those of this test whose path starts so."""
        entries = map(json.loads, self._log.read_text().splitlines())
        return [entry for entry in entries if entry["path"].startswith(path)]

    def forget_requests(self):
        self._log.write_text("")


@pytest.fixture(scope="session")
def namespace(tmp_path_factory):
    require("chromium")
    work = tmp_path_factory.mktemp("web")
    root, log, resolver = work / "root", work / "log", work / "resolv.conf"
    root.mkdir()
    resolver.write_text("nameserver 127.0.0.2\n")
    is_root = os.geteuid() == 0
    command = [require("unshare"), "--net", "--mount", *([] if is_root else ["--map-root-user"])]
    command += ["sh", "-c", _SET_UP, "sh", require("ip"), resolver]
    command += [sys.executable, Path(__file__).with_name("web_server.py"), root, log]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        if not server.stdout.readline():
            missing("a network namespace needs root or user namespaces")
        enter = [require("nsenter"), f"--target={server.pid}", "--net", "--mount"]
        enter += [f"--wd={os.getcwd()}", *([] if is_root else ["--user", "--preserve-credentials"])]
        yield Web(root, log, enter)


@pytest.fixture
def web(namespace):
    namespace.forget_requests()
    return namespace


def shell(script, head=""):
    """An app's empty page. Its script may call `show(html)`."""
    return (
        f'<!doctype html><title>App</title>{head}<div id="root"></div><script>'
        f'const show = html => document.getElementById("root").innerHTML = html; {script}</script>'
    )


def manifest(folder):
    """The last line for each URL, by what follows its origin."""
    lines = map(json.loads, (folder / "manifest.jsonl").read_text().splitlines())
    return {line["url"].removeprefix(Web.url): line for line in lines}


def texts(folder):
    lines = manifest(folder).items()
    return {url: (folder / line["path"]).read_text() for url, line in lines if line["path"]}
