import pytest

from tests.frontends.line.stream_client import StreamClient


@pytest.fixture
def stream(line):
    return StreamClient(line)


@pytest.fixture(scope="module")
def tight(make_module_server):
    """A server with one instance and small limits."""
    limits = {"max_line": 1000, "max_post": 5000, "max_header": 2000, "max_pages": 5}
    return make_module_server(limits=limits, scheduler={"instance_max": 1})
