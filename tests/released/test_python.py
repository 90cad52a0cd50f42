"""The names and signatures of docs/python.md and docs/plugins.md."""

import inspect
import pkgutil

import pytest

import mhs
from mhs.errors import FAILURES
from mhs.request import NO_OPTIONS

OPTIONS = """method headers body auth timeout deadline stall_timeout max_body follow_redirects
    discard_body retries retry_post cookies bandwidth user_agent etag modified_since"""
ERRORS = """http_status bad_request bad_url bad_scheme dns connect proxy tls certificate blocked
    reset truncated protocol decoding ftp timeout stalled deadline too_many_redirects too_large
    storage cancelled instance_lost internal"""
_OPTION_KEYWORDS = ", ".join(f"{name}=None" for name in OPTIONS.split())

NAMES = {
    "mhs": "Client ConfigError Error Headers Progress Request RequestError Result ServerError"
    " Timings __version__ aio",
    "mhs:Result": "url ok status error message body text headers final_url size attempts mirror"
    " timings",
    "mhs:Progress": "state received total rate",
    "mhs:Timings": "queued connect first_byte total",
    "mhs.frontend": "Frontend Connection Server LimitSettings Transport Channel Job Body Timer",
    "mhs.frontend:Frontend": "Settings",
    "mhs.result": "Result Progress",
    "mhs.session": "Page",
}

_CLIENT_METHODS = [
    "fetch(self, url, **options)",
    "fetch_all(self, urls, concurrency=100, **options)",
    "first(self, urls, hedge=None, **options)",
    "download(self, url, destination, progress=None, **options)",
    "close(self)",
]
_CLIENT_MAKERS = [
    "connect(host='127.0.0.1', port=2000, *, token=None, instances=1)",
    "embedded(config=None, **settings)",
]
SIGNATURES = {
    "mhs": [*_CLIENT_MAKERS, f"Request(url, *, {_OPTION_KEYWORDS})"],
    "mhs.aio": _CLIENT_MAKERS,
    "mhs:Client": _CLIENT_METHODS,
    "mhs.aio:Client": _CLIENT_METHODS,
    "mhs:Headers": ["get_all(self, name)"],
    "mhs.frontend": ["Connection(transport)"],
    "mhs.frontend:Frontend": ["connect(self, transport)", "refusal(self, reason)"],
    "mhs.frontend:Connection": [
        "data_received(self, data)",
        "eof_received(self)",
        "drained(self)",
        "closed(self)",
    ],
    "mhs.frontend:Transport": [
        "authorise(self, token)",
        "write(self, data)",
        "write_from(self, chunks)",
        "set_reading(self, reading)",
        "close(self)",
        "call_later(self, delay, callback)",
        "status(self, callback)",
    ],
    "mhs.frontend:Channel": [
        "fetch(self, request, on_done, tag=None, options=NO_OPTIONS, stream=None)",
        "first(self, requests, on_done, tag=None, options=NO_OPTIONS, hedge=None)",
        "watch(self, job, on_progress)",
        "limit_per_origin(self, count)",
        "hold(self, pages, size)",
        "reserve(self, size)",
        "forget_cookies(self)",
    ],
    "mhs.frontend:Timer": ["cancel(self)"],
    "mhs.settings": [
        "setting(default, read, help, *, secret=False)",
        "choice(*names)",
        "positive(read)",
        *(f"{name}(value)" for name in ("boolean", "count", "port", "seconds", "size", "text")),
        "words(value)",
    ],
    "mhs.request": [
        f"Request(url, *, {_OPTION_KEYWORDS})",
        f"Options(*, {_OPTION_KEYWORDS})",
        "request_from_json(value)",
        "options_from_json(value)",
        "with_defaults(options, defaults)",
        "check_race(mirrors, hedge)",
    ],
    "mhs.result": ["failed(url, error, message)", "charset_of(headers, start)"],
    "mhs.text": ["redact(url)", "one_line(text)", "suggest(word, known)"],
    "mhs.session": ["Session(channel, on_change)"],
    "mhs_frontends.launcher": ["make_application(config=None, log=None)"],
}


@pytest.mark.parametrize("owner", NAMES)
def test_names(owner):
    found = pkgutil.resolve_name(owner)
    assert [name for name in NAMES[owner].split() if not hasattr(found, name)] == []


@pytest.mark.parametrize("owner", SIGNATURES)
def test_calls_that_worked_still_do(owner):
    for text in SIGNATURES[owner]:
        name, _, parameters = text.removesuffix(")").partition("(")
        released = inspect.signature(eval(f"lambda {parameters}: None", {"NO_OPTIONS": NO_OPTIONS}))
        present = inspect.signature(getattr(pkgutil.resolve_name(owner), name))
        assert incompatibilities(released, present) == [], text


def incompatibilities(released, present):
    """The parameters that have gone, moved or changed their default, and new required ones."""
    faults = []
    order = list(present.parameters)
    for place, old in enumerate(released.parameters.values()):
        new = present.parameters.get(old.name)
        if old.kind in (old.VAR_POSITIONAL, old.VAR_KEYWORD):
            if old.kind not in [parameter.kind for parameter in present.parameters.values()]:
                faults.append(f"{old} has gone")
        elif new is None:
            faults.append(f"{old} has gone")
        elif new.kind not in (old.kind, new.POSITIONAL_OR_KEYWORD):
            faults.append(f"{old} is now {new.kind.description}")
        elif old.kind == old.POSITIONAL_OR_KEYWORD and order.index(old.name) != place:
            faults.append(f"{old} has moved")
        elif old.default is not old.empty and new.default != old.default:
            faults.append(f"{old} is now {new}")
    for name, new in present.parameters.items():
        optional = new.default is not new.empty or new.kind in (new.VAR_POSITIONAL, new.VAR_KEYWORD)
        if name not in released.parameters and not optional:
            faults.append(f"{name} is new and required")
    return faults


@pytest.mark.parametrize(
    ("present", "compatible"),
    [
        (lambda a, b=1, c=2, *, d=3: None, True),
        (lambda a, b=2: None, False),
        (lambda a, c=2, b=1: None, False),
        (lambda a, *, b=1: None, False),
        (lambda a, b=1, *, c: None, False),
        (lambda a: None, False),
    ],
)
def test_only_additions_count_as_compatible(present, compatible):
    released = inspect.signature(lambda a, b=1: None)
    assert (incompatibilities(released, inspect.signature(present)) == []) == compatible


def test_error_names_and_exceptions():
    assert set(ERRORS.split()) <= set(FAILURES)
    for exception in mhs.ServerError, mhs.RequestError, mhs.ConfigError:
        assert issubclass(exception, mhs.Error)


@pytest.mark.parametrize("through_server", [False, True])
def test_a_client_gives_results(through_server, server, origin, tmp_path):
    url = origin.page("/page", "hello", headers=[("X-Twice", "a"), ("X-Twice", "b")])
    seen = []
    with mhs.connect(server.host, server.user_port) if through_server else mhs.embedded() as client:
        page = client.fetch(mhs.Request(url, timeout=30))
        [missing] = client.fetch_all([origin.url("/status/404")])
        winner = client.first([missing.url, url], hedge=30)
        saved = client.download(url, tmp_path / "file", progress=seen.append)
    assert (page.ok, page.status, page.error, page.message) == (True, 200, None, "")
    assert (page.url, page.final_url, page.body, page.text) == (url, url, b"hello", "hello")
    assert (page.size, page.attempts, page.headers["x-twice"]) == (5, 1, "a, b")
    assert page.headers.get_all("X-Twice") == ["a", "b"]
    assert ("X-Twice", "b") in page.headers.pairs
    assert page.timings.total >= page.timings.first_byte > 0
    assert (missing.ok, missing.status, missing.error) == (False, 404, "http_status")
    assert (winner.mirror, winner.body) == (1, b"hello")
    assert (saved.body, (tmp_path / "file").read_bytes()) == (b"", b"hello")
    assert (seen[-1].state, seen[-1].received, seen[-1].total) == ("received", 5, 5)
