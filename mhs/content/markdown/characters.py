"""Characters that a reader doesn't see, but that a model reads or a terminal obeys."""

import re

_CONTROLS = r"\x00-\x08\x0b\x0e-\x1f\x7f-\x9f"
_TAGS = r"\U000e0000-\U000e007f"  # an invisible copy of ASCII
# The soft hyphen, spaces of no width, and overrides that show text in another order. Joiners and
# marks of direction are not here, because Persian, Hindi, Hebrew and emoji need them.
_FORMATTING = r"\xad\u200b\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff\ufdd0\ufdd1"
_SELECTORS = r"\ufe00-\ufe0f\U000e0100-\U000e01ef"  # one picks a glyph, and a run hides data
# The flags of England, Scotland and Wales are the one honest use of tag characters.
_FLAG = r"\U0001f3f4\U000e0067\U000e0062[\U000e0061-\U000e007a]{3}\U000e007f"

_UNSAFE = re.compile(f"({_FLAG})|[{_CONTROLS}{_TAGS}]|[{_SELECTORS}]{{2,}}")
_INVISIBLE = re.compile(f"{_UNSAFE.pattern}|[{_FORMATTING}]")

_SUSPECT = re.compile(f"[{_CONTROLS}{_TAGS}{_FORMATTING}{_SELECTORS}]")
_PLAIN_BYTES = bytes(range(0x20, 0x7F)) + b"\t\n\r"


def may_have_invisible(text: str) -> bool:
    # Deleting plain ASCII first is several times faster than searching through it.
    rest = text.encode(errors="ignore").translate(None, _PLAIN_BYTES)
    return bool(rest and _SUSPECT.search(unusual := rest.decode()) and _INVISIBLE.search(unusual))


def without_controls(text: str) -> str:
    """For plain text, which stays as it is in every other way."""
    return _UNSAFE.sub(r"\1", text) if may_have_invisible(text) else text


def without_invisible(text: str) -> str:
    return _INVISIBLE.sub(r"\1", text) if may_have_invisible(text) else text


def one_line(text: str) -> str:
    return " ".join(without_invisible(text).split())
