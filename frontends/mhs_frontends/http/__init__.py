"""The HTTP frontend: a JSON interface, metrics and a status page. See docs/http.md."""

from mhs.frontend import Connection, Frontend, Transport
from mhs_frontends.http.connection import HttpConnection
from mhs_frontends.http.reply import Refusal, unasked_reply
from mhs_frontends.http.settings import HttpSettings


class HttpFrontend(Frontend):
    Settings = HttpSettings

    def connect(self, transport: Transport) -> Connection:
        return HttpConnection(transport, self.server, self.settings)

    def refusal(self, reason: str) -> bytes:
        return unasked_reply(Refusal(503 if "max_connections" in reason else 403, reason))
