"""What a robots.txt says to one crawler (RFC 9309). No I/O.

Protego judges the paths. The groups are chosen here: Protego takes any part of a User-Agent for a
crawler's name, and it keeps each rule once for every name above it, which a hostile file turns into
gigabytes.
"""

import re

from mhs.encoding import encoding_of

LARGEST_FILE = 512 << 10  # the standard asks for at least 500 KiB

_LONGEST_DELAY = 86400.0
# Rules with a wildcard, times the characters of a URL. This many take up to 50 ms.
_MOST_COMPARISONS = 20_000_000
_TOKEN = r"[\w.-]+"
_CRAWLER_IN_COMMENT = re.compile(rf"compatible[;,]\s*(?!MSIE\b)({_TOKEN})", re.I | re.A)
_COMMENT = re.compile(r"\([^()]*\)")
_PRODUCT = re.compile(rf"(?<!\S){_TOKEN}", re.A)
_BROWSER_WORDS = frozenset(
    [
        "mozilla",
        "applewebkit",
        "gecko",
        "chrome",
        "chromium",
        "headlesschrome",
        "safari",
        "firefox",
        "version",
        "mobile",
        "edg",
        "edge",
        "opr",
    ]
)
_EVERYONE = r"\*(?![^\s#])"  # a lone star, unlike that of *Leech*
_AGENT_LINE = re.compile(
    rf"\n[ \t]*user[- ]?agent[ \t]*[: \t][ \t]*({_TOKEN}|{_EVERYONE})?.*", re.I | re.A
)
_ALLOWS_AN_INDEX = re.compile(r"\s*(?i:allow)[^#]*/index\.html\s*(?:#|$)").match
# Only these end a run of User-agent lines. The letters after "d" allow for common misspellings.
_RULE_LINE = re.compile(r"\n[ \t]*(?:allow|di[as]+l+[ao]w|crawl[- ]delay)\b.*", re.I)
_SITEMAP_LINE = re.compile(r"^[ \t]*site[- ]?maps?[ \t]*:[ \t]*([^#\s]+)", re.I | re.M)


def product_token(user_agent: str) -> str:
    """The crawler's own name, in lower case, also where it poses as a browser."""
    if named := _CRAWLER_IN_COMMENT.search(user_agent):
        return named[1].lower()
    names: list[str] = _PRODUCT.findall(_COMMENT.sub(" ", user_agent.lower()))
    return next((name for name in names if name not in _BROWSER_WORDS), names[0] if names else "")


def text_of(body: bytes) -> str:
    """A file that the size limit has cut loses its last line, which may say less than it meant."""
    text = body[:LARGEST_FILE].decode(encoding_of(body) or "utf-8", "replace").replace("\r", "\n")
    return text.rpartition("\n")[0] if len(body) > LARGEST_FILE else text


def sitemaps_in(body: bytes) -> list[str]:
    """The URLs of the sitemaps that a file names, as it spells them."""
    return _SITEMAP_LINE.findall(text_of(body))


def lines_for(text: str, token: str) -> list[str]:
    """The rules of the groups that name the crawler, or if there is none, of those for all."""
    _, *parts = _AGENT_LINE.split("\n" + text)
    groups: dict[str, list[str]] = {}
    names: set[str] = set()
    for name, lines in zip(parts[::2], parts[1::2], strict=True):
        if name and name.lower() in (token, "*"):
            names.add(name.lower())
            groups.setdefault(name.lower(), [])
        if rules := _RULE_LINE.findall(lines):
            for each in names:
                groups[each] += rules
            names = set()
    return groups.get(token, groups.get("*", []))


class _Parsed:
    """Frees Protego's rules as soon as nobody needs them.

    They refer back to their parser. Left alone, those of every forgotten host would pile up until
    the next full garbage collection, which a busy process puts off.
    """

    def __init__(self, lines: list[str]) -> None:
        from protego import Protego

        self.protego = Protego.parse("User-agent: *" + "".join(lines))

    def __del__(self) -> None:
        if protego := vars(self).get("protego"):
            vars(protego).clear()


class RobotsRules:
    def __init__(self, lines: list[str]) -> None:
        """`lines` come from `lines_for`. Each takes about ten microseconds."""
        self.count = len(lines)
        self._wildcards = sum("*" in line for line in lines)
        self._parsed = _Parsed(lines)
        # Protego takes "Allow: /a/index.html" to allow /a/ too, which the standard doesn't.
        others = [line for line in lines if not _ALLOWS_AN_INDEX(line)]
        self._for_folders = self._parsed
        if len(others) < len(lines):
            self._for_folders = _Parsed(others)
        self.crawl_delay = max(0.0, min(_LONGEST_DELAY, self._parsed.protego.crawl_delay("*") or 0))

    def refusal(self, url: str) -> str | None:
        if self._wildcards * len(url) > _MOST_COMPARISONS:
            return f"the URL is too long to be judged by the {self.count} rules of robots.txt"
        is_folder = url.endswith("/") and "/index.html" not in url
        rules = self._for_folders if is_folder else self._parsed
        if self.count and not rules.protego.can_fetch(url, "*"):
            return "robots.txt does not allow it"
        return None
