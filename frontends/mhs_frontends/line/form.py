"""Form-encoding, as `urllib.parse.quote_plus` does it. No I/O.

That function takes a step in Python for each byte, so a large POST would hold up the loop. Here
every byte gets three places, each filled by one `translate`, and the unused places are dropped.
"""

from collections.abc import Iterator
from urllib.parse import quote_plus

_PIECE = 64 * 1024
_SPELLINGS = [quote_plus(bytes([byte])).encode().ljust(3, b"\0") for byte in range(256)]
_TABLES = [bytes(spelling[place] for spelling in _SPELLINGS) for place in range(3)]


def form_encoded(data: bytes) -> Iterator[bytes]:
    for start in range(0, len(data), _PIECE):
        piece = data[start : start + _PIECE]
        places = bytearray(3 * len(piece))
        for place, table in enumerate(_TABLES):
            places[place::3] = piece.translate(table)
        yield bytes(places).translate(None, b"\0")
