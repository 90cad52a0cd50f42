import pytest

from tests.frontends.http.caller import Caller
from tests.support import Server


@pytest.fixture(scope="package")
def api(tmp_path_factory):
    """A Caller for a shared server with one instance."""
    sections = {"server": {"frontends": "line, http"}, "scheduler": {"instance_max": 1}}
    with Server(tmp_path_factory.mktemp("server"), sections) as server:
        yield Caller(server)
        assert "its frontend raised" not in server.log


@pytest.fixture
def make_api(make_server):
    """make_api(http={"keep_alive": 1}, limits={...}). The Caller has the server's token."""
    servers = []

    def make(http=None, server=None, **sections):
        server = {"frontends": "line, http"} | (server or {})
        servers.append(make_server({"frontend:http": http or {}, "server": server}, **sections))
        return Caller(servers[-1], server.get("token"))

    yield make
    for server in servers:
        assert "its frontend raised" not in server.log
