"""The SDK's client runs in a thread of its own, so that tests are plain blocking code."""

import contextlib
import sys

import pytest

if sys.version_info < (3, 11):  # the SDK needs it
    collect_ignore = ["test_parts.py", "test_safety.py", "test_tools.py", "test_transports.py"]


@pytest.fixture(scope="module")
def portal():
    from anyio.from_thread import start_blocking_portal

    with start_blocking_portal() as portal:
        yield portal


@pytest.fixture
def connect(portal):
    """connect(URL or command, mode) gives an Agent."""
    from tests.mcp.agent import connected

    with contextlib.ExitStack() as stack:
        yield lambda *args: stack.enter_context(connected(portal, *args))
