"""The encoding of a file that a user has saved: a config file, or a list of URLs."""

import codecs

START_LENGTH = 8  # how many of a file's first bytes `encoding_of` looks at

_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def encoding_of(start: bytes, declared: str | None = None) -> str | None:
    """The codec that a byte-order mark names, or else `declared`, or else UTF-8 or UTF-16.

    None if the file is not text in any of these.
    """
    start = start[:START_LENGTH]
    if start.startswith(codecs.BOM_UTF8):
        return "utf-8-sig"
    # The mark of UTF-32 begins like that of UTF-16, and such a file must not be misread.
    if start.startswith(_UTF16_MARKS) and not start.startswith(codecs.BOM_UTF32_LE):
        return "utf-16"
    if declared:
        return declared
    if b"\0" not in start:
        return "utf-8"
    # In UTF-16, one byte of each ASCII character is zero, and it is always the same one.
    if b"\0" not in start[::2]:
        return "utf-16-le"
    return "utf-16-be" if b"\0" not in start[1::2] else None


def decode_file(data: bytes) -> str | None:
    """The text of a whole file, which may also be Windows-1252. None if it is not text."""
    try:
        text = data.decode(encoding_of(data) or "utf-8")
    except UnicodeDecodeError:
        text = data.removeprefix(codecs.BOM_UTF8).decode("cp1252", "replace")
    return None if "\0" in text else text
