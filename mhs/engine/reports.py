"""What a frontend deals with itself, a tunnel or a refusal, in the form that the log takes."""

import contextlib
from dataclasses import replace
from typing import NamedTuple

from mhs.engine.plan import Plan
from mhs.engine.transfer import ClientState, Transfer
from mhs.errors import TransferError
from mhs.http import urls
from mhs.http.hops import HopRequest


class TunnelFacts(NamedTuple):
    began: float
    sent: int  # bytes, from the client to the origin


class ReportedTransfer(Transfer):
    """It never runs. Its `url` is HOST:PORT for a CONNECT, and empty if the request had none."""

    __slots__ = ("tunnel",)

    def __init__(
        self, client: ClientState, plan: Plan, method: str, url: str, tunnel: TunnelFacts | None
    ) -> None:
        super().__init__(client, url, lambda *_: None, None, None)
        self.tunnel = tunnel
        self.target, self.request = url, HopRequest(method)
        self.plan = replace(plan, request=self.request)
        if tunnel:
            self.submitted = self.started = tunnel.began
        with contextlib.suppress(TransferError):
            self.origin = urls.origin_of(url if "://" in url else f"https://{url}")
