"""Keeping a page from ending its own reply. No I/O."""

import re
from collections.abc import Iterable, Iterator, Sequence


def escaped(chunks: Iterable[bytes], terminators: Sequence[bytes]) -> Iterator[bytes]:
    """The chunks as data lines: a line that looks like a terminator gets one more leading space.

    It doesn't matter where among the leading spaces the new one goes. So spaces pass at once, and
    only what may still become a terminator is held back, behind one byte that stands for what
    came before: LF at the start of a line, "." in the middle of one.
    """
    any_terminator = b"|".join(map(re.escape, terminators))
    pattern = re.compile(rb"([\r\n] *)(?=(?:%b)[\r\n])" % any_terminator)
    held, last = b"\n", b"\n"
    for chunk in filter(None, chunks):
        data, last = held + chunk, chunk[-1:]
        if any(terminator in data for terminator in terminators):
            data = pattern.sub(rb"\1 ", data)
        line_end = max(data.rfind(b"\n"), data.rfind(b"\r"))
        word = data[line_end + 1 :].lstrip(b" ")
        if line_end >= 0 and any(terminator.startswith(word) for terminator in terminators):
            held = b"\n" + word
            yield data[1 : len(data) - len(word)]
        else:
            held = b"."
            yield data[1:]
    if last != b"\n":
        yield (b" " if held[1:] in terminators else b"") + held[1:] + b"\n"
