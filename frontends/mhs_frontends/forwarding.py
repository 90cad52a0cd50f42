"""Telling that a request has come through a proxy, whose address says nothing of the caller."""

import re
from collections.abc import Iterable

_MARK = re.compile(
    r"via|(?:x-|x-original-)?forwarded(?:-.+)?|(?:.+-)?(?:real|client|connecting|originating)-ip"
    r"|x-envoy-external-address",
    re.IGNORECASE,
)


def is_forwarded(header_names: Iterable[str]) -> bool:
    """The values are never believed: a caller can only lose rights by sending one of these."""
    return any(_MARK.fullmatch(name.replace("_", "-")) for name in header_names)
