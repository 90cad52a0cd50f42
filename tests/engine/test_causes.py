"""A failure's typed cause is the same with an embedded engine and through a server."""

import pytest

from mhs.errors import Cause
from tests.engine.helpers import raw

_BROKEN_404 = b"HTTP/1.1 404 No\r\nContent-Length: 99\r\n\r\nshort"


@pytest.mark.parametrize("through_server", [False, True])
def test_causes(embed, connect, server, origin, through_server):
    client = connect(server) if through_server else embed(allow_insecure=False)
    cases = [
        (origin.url("/stall"), {"timeout": 0.05}, "timeout", Cause.READ_TIMEOUT),
        (origin.url(), {}, None, None),
        (origin.url("/status/404"), {}, "http_status", Cause.STATUS),
        (raw(origin, _BROKEN_404), {}, "http_status", Cause.ENDED_EARLY),
        (origin.url(), {"insecure": True}, "blocked", Cause.REQUEST),
        (origin.url("/" + "x" * 70_000), {}, "too_large", Cause.REQUEST),
        (origin.url("/bytes/100"), {"max_body": 10}, "too_large", Cause.OTHER),
    ]
    for url, options, error, cause in cases:
        page = client.fetch(url, **options)
        assert (page.error, page.cause) == (error, cause)
