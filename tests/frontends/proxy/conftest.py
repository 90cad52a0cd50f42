import os

import pytest

from tests.frontends.proxy.rig import ProxyRig, sections
from tests.support import Server


def _shared(tmp_path_factory, config):
    with Server(tmp_path_factory.mktemp("server"), config) as server:
        yield ProxyRig(server)
        assert "Traceback" not in server.log and "its frontend raised" not in server.log


@pytest.fixture(scope="package")
def proxy(tmp_path_factory, authority):
    yield from _shared(tmp_path_factory, sections(authority.ca_file))


@pytest.fixture(scope="package")
def intercepting(tmp_path_factory, authority):
    yield from _shared(tmp_path_factory, sections(authority.ca_file, {"intercept": "yes"}))


@pytest.fixture
def make_proxy(make_server, authority):
    """make_proxy({"intercept": "yes"}, engine={...})."""
    servers = []

    def make(proxy=None, env=None, **given):
        servers.append(make_server(sections(authority.ca_file, proxy, **given), env=env))
        return ProxyRig(servers[-1])

    yield make
    for server in servers:
        assert "Traceback" not in server.log and "its frontend raised" not in server.log


@pytest.fixture(autouse=True)
def _no_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
