"""Fixtures for the servers in tests/support. Each `make_` fixture stops what it has made."""

import contextlib
import gc
import resource
import signal

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from tests.support import Authority, Nginx, Origin, Server  # noqa: E402
from tests.support.names import NameServer  # noqa: E402
from tests.support.nginx import real_site  # noqa: E402

_UNTIMED = {"database": None, "deadline": None, "suppress_health_check": [HealthCheck.too_slow]}
settings.register_profile("seeded", derandomize=True, max_examples=100, **_UNTIMED)
# For a longer search, with new examples each time: pytest --hypothesis-profile=fuzz
settings.register_profile("fuzz", derandomize=False, max_examples=5000, **_UNTIMED)
settings.load_profile("seeded")


def pytest_make_parametrize_id(val, argname):
    """Parallel workers must agree on the tests' names, and bytes may hold a time, as gzip's do."""
    is_text = isinstance(val, bytes) and val.isascii() and b"\0" not in val
    return argname if isinstance(val, bytes) and not is_text else None


@pytest.fixture(scope="module", autouse=True)
def _short_collections():
    """Collecting among all imported modules would stall an origin for longer than some timeouts."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _enough_descriptors():
    """The origin runs in this process, and some systems start with 256 descriptors."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < 8192:
        resource.setrlimit(resource.RLIMIT_NOFILE, (8192 if hard < 0 else min(8192, hard), hard))


@pytest.fixture(scope="session", autouse=True)
def _interruptible_children():
    """A shell's background job ignores SIGINT, and the commands under test would inherit that."""
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, lambda *_: None)


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def make_origin():
    """make_origin("127.0.0.2"), or make_origin(tls=authority.server_context())."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(Origin(*args, **options))


@pytest.fixture
def origin(make_origin):
    return make_origin()


@pytest.fixture
def names():
    """A name server, for `dns_servers=names.address`."""
    with NameServer() as server:
        yield server


@pytest.fixture
def tls_origin(make_origin, authority):
    """An origin whose certificate `authority.ca_file` vouches for."""
    return make_origin(tls=authority.server_context())


def _servers(tmp_path_factory):
    with contextlib.ExitStack() as stack:

        def make(*args, **options):
            server = Server(tmp_path_factory.mktemp("server"), *args, **options)
            stack.callback(lambda: print(server.log))  # pytest shows it when a test fails
            return stack.enter_context(server)

        yield make


@pytest.fixture
def make_server(tmp_path_factory):
    """make_server(engine={"retries": 2}), or make_server({"frontend:line": {...}})."""
    yield from _servers(tmp_path_factory)


@pytest.fixture(scope="module")
def make_module_server(tmp_path_factory):
    """The same for a fixture whose server a module's tests share."""
    yield from _servers(tmp_path_factory)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A server with the default config, shared by all tests. Don't signal it or count its load."""
    with Server(tmp_path_factory.mktemp("server")) as shared:
        yield shared


@pytest.fixture
def line(server):
    """A LineClient with a new session on `server`."""
    with server.client() as client:
        yield client


@pytest.fixture
def make_nginx(tmp_path_factory, authority):
    """make_nginx(root, extra="gzip on;")."""
    with contextlib.ExitStack() as stack:
        yield lambda root, extra="": stack.enter_context(
            Nginx(tmp_path_factory.mktemp("nginx"), root, authority, extra)
        )


@pytest.fixture(scope="session")
def site(tmp_path_factory, authority):
    """An Nginx that serves a real site from `site.root`."""
    with Nginx(tmp_path_factory.mktemp("nginx"), real_site(), authority) as nginx:
        yield nginx
