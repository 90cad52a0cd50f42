import contextlib
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import mhs
from tests.engine.helpers import Rig
from tests.support import require


@pytest.fixture
def embed():
    """embed(retries=2) is an embedded client that is closed after the test."""
    with contextlib.ExitStack() as stack:
        yield lambda *config, **settings: stack.enter_context(mhs.embedded(*config, **settings))


@pytest.fixture
def client(embed):
    return embed()


@pytest.fixture
def make_engine():
    """make_engine(per_host=1) is a Rig that is closed after the test."""
    with contextlib.ExitStack() as stack:
        yield lambda **settings: stack.enter_context(contextlib.closing(Rig(**settings)))


@pytest.fixture
def connect():
    """connect(server) is a client of it that is closed after the test."""
    with contextlib.ExitStack() as stack:
        yield lambda server, **options: stack.enter_context(
            mhs.connect(server.host, server.user_port, **options)
        )


@pytest.fixture
def closed_port():
    """A port that refuses connections, and that nothing else can take meanwhile."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        if sys.platform == "linux":
            yield held.getsockname()[1]
            return
        port = held.getsockname()[1]
    yield port  # elsewhere, connecting to a bound socket hangs


class Resolver:
    """The mock in resolver.c. A process uses it if `env` is added to its environment."""

    def __init__(self, folder):
        library, self._log = folder / "resolver.so", folder / "lookups"
        source = Path(__file__).with_name("resolver.c")
        subprocess.run(
            [require("cc"), "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True
        )
        self._log.touch()
        self.env = {"LD_PRELOAD": str(library), "LOOKUP_LOG": str(self._log)}

    def lookups(self, suffix):
        """For each lookup of a name that ends so, how many were in progress when it began."""
        rows = (line.split() for line in self._log.read_text().splitlines())
        return [int(count) for name, count in rows if name.endswith(suffix)]


@pytest.fixture(scope="session")
def resolver(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("the mock resolver needs LD_PRELOAD")
    return Resolver(tmp_path_factory.mktemp("resolver"))
