"""The directives of `X-Robots-Tag` and `<meta name="robots">`, such as nofollow. No I/O."""

import re
from collections.abc import Iterable

# These take a value after a colon. Any other word before a colon names a crawler.
_WITH_VALUE = ("max-snippet", "max-image-preview", "max-video-preview", "unavailable_after")
_NAMED = re.compile(r"\s*([a-z*][\w.-]*)\s*:(.*)", re.DOTALL)


def directives_for(token: str, values: Iterable[str]) -> set[str]:
    """Those without a value that hold for the crawler with this name, in lower case."""
    found: set[str] = set()
    for value in values:
        applies = True  # a crawler's name holds up to the next name, or the end of the value
        for part in re.split("[,;]", value.lower()):
            named = _NAMED.match(part)
            if named and named[1] not in _WITH_VALUE:
                applies, part = named[1] in (token, "*", "robots"), named[2]
            if applies:
                found.update(re.sub(r"\S+\s*:\s*\S*", "", part[:1000]).split())
    return found | {"noindex", "nofollow"} if "none" in found else found
