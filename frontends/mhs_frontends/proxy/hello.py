"""Finding the server's name in a TLS ClientHello (RFC 8446, 4.1.2), however it is split. No I/O."""

_RECORD_TYPES = range(20, 25)
_HANDSHAKE = 22
_RECORD_HEADER = 5
_CLIENT_HELLO = 1
_SERVER_NAME = b"\0\0"
_MOST_BYTES = 32 * 1024  # real ones have about 2,000


class BadHello(Exception):
    pass


def starts_like_tls(data: bytes) -> bool:
    """Any kind of record counts, since a server may skip others to get to the hello."""
    return data[0] in _RECORD_TYPES


class HelloReader:
    def __init__(self) -> None:
        self.received = bytearray()
        self._position = 0  # of the next record
        self._message = bytearray()

    def names(self, data: bytes) -> list[str] | None:
        """The names that the hello asks for, or None while it isn't whole. Raises BadHello."""
        received, message = self.received, self._message
        received += data
        while len(header := received[self._position : self._position + 5]) == _RECORD_HEADER:
            start = self._position + _RECORD_HEADER
            end = start + int.from_bytes(header[3:], "big")
            if header[0] != _HANDSHAKE or not start < end <= _MOST_BYTES:
                raise BadHello
            if end > len(received):
                break
            message += received[start:end]
            self._position = end
            if message[0] != _CLIENT_HELLO:
                raise BadHello
            if len(message) >= 4 + int.from_bytes(message[1:4], "big"):
                return _names_in(_Fields(bytes(message[1:])).vector(3))
        return None


class _Fields:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._position = 0

    def __bool__(self) -> bool:
        return self._position < len(self._data)

    def take(self, size: int) -> bytes:
        start, self._position = self._position, self._position + size
        if self._position > len(self._data):
            raise BadHello
        return self._data[start : self._position]

    def vector(self, length_size: int) -> "_Fields":
        """A part that begins with its length."""
        return _Fields(self.take(int.from_bytes(self.take(length_size), "big")))

    def text(self) -> str:
        return self._data.decode("latin-1")


def _names_in(hello: _Fields) -> list[str]:
    hello.take(2 + 32)  # the version and the random bytes
    for length_size in (1, 2, 1):  # the session, the ciphers and the compression methods
        hello.vector(length_size)
    names = []
    extensions = hello.vector(2) if hello else hello
    while extensions:
        kind, extension = extensions.take(2), extensions.vector(2)
        entries = extension.vector(2) if kind == _SERVER_NAME else None
        while entries:
            entries.take(1)  # the kind of name, of which there is only one
            names.append(entries.vector(2).text().lower().removesuffix("."))
    return names
