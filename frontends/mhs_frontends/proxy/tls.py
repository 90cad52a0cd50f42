"""The server's end of an intercepted TLS connection."""

import contextlib
import ssl
from collections.abc import Callable

_LARGEST_RECORD = 16 * 1024


class TlsLayer:
    def __init__(self, context: ssl.SSLContext, send: Callable[[bytes], None]) -> None:
        self.is_established = False
        self.has_ended = False  # the client has said that it sends no more
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        self._send = send

    def decrypt(self, data: bytes) -> bytes:
        """The plain bytes that `data` completes. Raises ssl.SSLError."""
        self._incoming.write(data)
        pieces = []
        try:
            if not self.is_established:
                self._tls.do_handshake()
                self.is_established = True
            while self._incoming.pending and not self.has_ended:
                pieces.append(self._tls.read(_LARGEST_RECORD))
                self.has_ended = not pieces[-1]
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLZeroReturnError:
            self.has_ended = True
        finally:
            if self._outgoing.pending:
                self._send(self._outgoing.read())
        return b"".join(pieces)

    def write(self, data: bytes) -> None:
        if data and self.is_established:
            self._tls.write(data)
            self._send(self._outgoing.read())

    def close(self) -> None:
        """Tell the client that it has got everything."""
        with contextlib.suppress(ssl.SSLError):  # its answer is not waited for
            self._tls.unwrap()
        self.is_established = False
        self._send(self._outgoing.read())
