"""Patterns of host names, and finding those that match a host, however many there are."""

import fnmatch
import ipaddress
import re
from collections.abc import Iterator, Sequence
from functools import cache

import ada_url

from mhs.settings import words

_WILDCARD = re.compile(r"[*?\[\]]")


def host_pattern(pattern: str) -> str:
    """`pattern`, spelled as the engine spells hosts. Raises ValueError."""
    if pattern.count(":") > 1:
        bare = pattern.removeprefix("[").removesuffix("]")
        if re.fullmatch(r"[0-9a-f:]*[*?][0-9a-f:*?]*", bare):
            return bare
        return ada_url.URL(f"http://[{ipaddress.IPv6Address(bare)}]").hostname.strip("[]")
    labels = pattern.rstrip(".").split(".")
    for index, label in enumerate(labels):
        if not label.isascii() and not set(label) & set("*?["):
            labels[index] = label = ada_url.idna.encode(label).decode()
        if not re.fullmatch(r"[a-z0-9_*?\[\]!-]+", label):
            raise ValueError(label)
    return ".".join(labels)


def host_patterns(value: str) -> tuple[str, ...]:
    """Reads a setting that lists patterns."""
    try:
        return tuple(host_pattern(word.lower()) for word in words(value))
    except ValueError:
        raise ValueError("expected hosts or patterns like *.example.org, with no port") from None


class PatternIndex:
    """Files each pattern under the labels that any match must have: its last, or else its first."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        self._matcher = cache(lambda pattern: re.compile(fnmatch.translate(pattern)).match)
        self._places: dict[str, list[int]] = {}
        for place, pattern in enumerate(patterns):
            self._places.setdefault(_key_of(pattern), []).append(place)

    def matches(self, host: str) -> list[int]:
        """The places in the list of the patterns that match, in order."""
        candidates = {place for key in _keys_for(host) for place in self._places.get(key, ())}
        return [place for place in sorted(candidates) if self._fits(host, self._patterns[place])]

    def _fits(self, host: str, pattern: str) -> bool:
        # The two usual forms need no regular expression, which is slow to make.
        if not _WILDCARD.search(pattern):
            return host == pattern
        if pattern[0] == "*" and not _WILDCARD.search(pattern, 1):
            return host.endswith(pattern[1:])
        return bool(self._matcher(pattern)(host))


def _key_of(pattern: str) -> str:
    """The longer of the pattern's fixed end, from a dot on, and its fixed start, up to a dot."""
    fixed = _WILDCARD.split(pattern)
    if len(fixed) == 1:
        return pattern
    _, dot, end = fixed[-1].partition(".")
    return max(dot + end, fixed[0][: fixed[0].rfind(".") + 1], key=len)


def _keys_for(host: str) -> Iterator[str]:
    yield from ("", host)
    for dot in re.finditer(r"\.", host):
        yield from (host[dot.start() :], host[: dot.end()])
