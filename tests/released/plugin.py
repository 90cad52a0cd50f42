"""A frontend that uses what docs/plugins.md promises, and answers a URL with what it saw."""

import json
from dataclasses import dataclass

from mhs.frontend import Connection, Frontend
from mhs.settings import port, setting


@dataclass(frozen=True)
class ProbeSettings:
    port: int = setting("0", port, "The port to listen on.")


class ProbeFrontend(Frontend):
    Settings = ProbeSettings

    def connect(self, transport):
        return Probe(transport, self)


class Probe(Connection):
    def __init__(self, transport, frontend):
        super().__init__(transport)
        self.line = self.streamed = b""
        self.seen = {
            "settings": [frontend.settings.port, frontend.server.settings.host],
            "max_pages": frontend.server.limits.max_pages,
            "transport": [
                transport.peer,
                transport.authorised,
                bool(transport.congested),
                bool(transport.closing),
            ],
            "full": transport.channel.full,
        }

    def data_received(self, data):
        self.line += data
        if self.line.endswith(b"\n"):
            self.url = self.line.decode().strip()
            self.transport.channel.first([self.url], self.done_never).cancel()
            job = self.transport.channel.fetch(self.url, self.done_held, "held")
            self.seen["job"] = [job.head(), job.trend(), job.progress().received]

    def done_never(self, tag, result, body):
        self.seen["cancelled"] = "called back"

    def done_held(self, tag, result, body):
        self.seen[tag] = [result.status, len(body), len(b"".join(body))]
        self.transport.channel.fetch(self.url, self.done_streamed, "streamed", stream=self)

    def begin(self, tag, head):
        self.seen["begin"] = [tag, head.status]

    def chunk(self, tag, data):
        self.streamed += data

    def done_streamed(self, tag, result, body):
        self.seen[tag] = [body, len(self.streamed + result.body)]
        self.transport.write(json.dumps(self.seen).encode())
        self.transport.close()
