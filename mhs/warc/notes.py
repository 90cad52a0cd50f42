"""What a recording says about an exchange, beyond what WARC has fields for."""

import json
from typing import Literal

import msgspec

from mhs.errors import FAILURES, Cause
from mhs.http.hops import HopFailure

FIELD = "MHS-Note"


class NotedFailure(msgspec.Struct, omit_defaults=True):
    error: str
    message: str
    cause: Cause | None = None
    code: int = 0

    @classmethod
    def of(cls, failure: HopFailure) -> "NotedFailure":
        return cls(failure.name, failure.message, failure.cause, failure.code)

    def as_failure(self) -> HopFailure:
        # The recording tells whether it was tried again, so no rule needs to.
        name = self.error if self.error in FAILURES else "internal"
        return HopFailure(name, self.message, transient=False, code=self.code, cause=self.cause)


class ExchangeNote(msgspec.Struct, omit_defaults=True):
    head: str | None = None  # as received, in Latin-1, if WARC readers needed another
    failure: NotedFailure | None = None
    # Why no client got this answer: the engine tried again, or had asked for itself.
    unseen: Literal["retried", "internal"] | None = None
    request_cut: bool = False  # the answer came before all of the request's body had gone

    def as_fields(self) -> dict[str, str]:
        values = msgspec.to_builtins(self)
        return {FIELD: json.dumps(values)} if values else {}

    @classmethod
    def from_fields(cls, fields: dict[str, str]) -> "ExchangeNote":
        """Raises ValueError."""
        return msgspec.convert(json.loads(fields.get(FIELD.lower(), "{}")), cls)
