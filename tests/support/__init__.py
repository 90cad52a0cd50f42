"""What the tests share. tests/conftest.py has a fixture for each server here."""

from tests.support.exchange import Exchange
from tests.support.helpers import ROOT, free_port, gone, require, wait_for
from tests.support.line import LineClient, Reply
from tests.support.nginx import Nginx
from tests.support.origin import Gate, Origin
from tests.support.routes import content
from tests.support.server import Report, Server
from tests.support.tls import Authority

__all__ = [
    "ROOT",
    "Authority",
    "Exchange",
    "Gate",
    "LineClient",
    "Nginx",
    "Origin",
    "Reply",
    "Report",
    "Server",
    "content",
    "free_port",
    "gone",
    "require",
    "wait_for",
]
