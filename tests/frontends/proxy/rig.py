"""A server with the proxy frontend, and a bare client for it."""

import base64
import hashlib
import http.client
import json
import socket
import ssl
from urllib.parse import urlsplit

from tests.support import wait_for
from tests.support.helpers import PATIENCE

WEBSOCKET = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ==",
    "Sec-WebSocket-Version": "13",
}


def sections(ca_file, proxy=None, **given):
    """The config of a server with one instance and an access log."""
    config = {
        "server": {"frontends": "line, proxy", "access_log": "access.log"},
        "scheduler": {"instance_max": 1},
        "engine": {"ca_file": ca_file},
        "frontend:proxy": {"port": 0, "connect_ports": "any", "ca_dir": "ca"} | (proxy or {}),
    }
    return config | {name: config.get(name, {}) | values for name, values in given.items()}


def request(url, method="GET", headers=(), body=b"", version="1.1"):
    """A request's bytes. With a path for `url`, give Host in `headers`."""
    pairs = list(headers.items() if isinstance(headers, dict) else headers)
    if "://" in url and "Host" not in dict(pairs):
        pairs.insert(0, ("Host", urlsplit(url).netloc))
    if body:
        pairs.append(("Content-Length", len(body)))
    lines = [f"{method} {url} HTTP/{version}", *(f"{n}: {v}" for n, v in pairs), "", ""]
    return "\r\n".join(lines).encode("latin-1") + body


def read_until(sock, mark):
    data = b""
    while not data.endswith(mark):
        byte = sock.recv(1)
        assert byte, f"the connection ended after {data!r}"
        data += byte
    return data


def rest_of(sock):
    return b"".join(iter(lambda: sock.recv(1 << 16), b""))


class _Unbuffered:
    """Lets http.client read one response, and no byte of the next."""

    def __init__(self, sock):
        self._sock = sock

    def makefile(self, mode):
        return self

    def readline(self, limit=-1):
        line = b""
        while not line.endswith(b"\n") and (byte := self._sock.recv(1)):
            line += byte
        return line

    def read(self, size=-1):
        if size < 0:
            return rest_of(self._sock)
        data = bytearray()
        while len(data) < size and (piece := self._sock.recv(size - len(data))):
            data += piece
        return bytes(data)

    def close(self):
        pass

    flush = close


def response_from(sock, method="GET"):
    """An HTTPResponse, with its whole `body`."""
    response = http.client.HTTPResponse(_Unbuffered(sock), method=method)
    response.begin()
    response.body = response.read()
    response.text = response.body.decode(errors="replace")
    return response


class ProxyRig:
    def __init__(self, server):
        self.server = server
        self.port = server.proxy_port
        self.url = f"http://127.0.0.1:{self.port}"
        self.ca_file = str(server.folder / "ca" / "ca.pem")

    def raw(self, data=b""):
        sock = socket.create_connection(("127.0.0.1", self.port), PATIENCE)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.sendall(data)
        return sock

    def ask(self, url, method="GET", headers=(), body=b""):
        with self.raw(request(url, method, headers, body)) as sock:
            return response_from(sock, method)

    def tunnel(self, target, headers=()):
        sock = self.raw(request(target, "CONNECT", headers))
        head = read_until(sock, b"\r\n\r\n")
        if not head.startswith(b"HTTP/1.1 200 "):
            with sock:
                raise AssertionError(head + rest_of(sock))
        return sock

    def tls(self, target, ca_file=None, name=None, headers=()):
        """TLS through a CONNECT, verified as strictly as Python 3.13 does by default."""
        context = ssl.create_default_context(cafile=ca_file or self.ca_file)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        name = name or target.rpartition(":")[0].strip("[]")
        return context.wrap_socket(self.tunnel(target, headers), server_hostname=name)

    def logged(self, **wanted):
        """Wait for a line of the access log that has these values, and return it."""
        log = self.server.folder / "access.log"

        def find():
            lines = log.read_text().split("\n")[:-1] if log.exists() else []
            return next((x for x in map(json.loads, lines) if wanted.items() <= x.items()), None)

        return wait_for(find, message=lambda: f"{wanted} in {log.read_text()[-3000:]}")


def switch_and_echo(exchange):
    """An origin's handler: accepts a WebSocket, and sends back each byte that comes."""
    key = exchange.headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
    accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
    switch = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Accept": accept}
    exchange.send_head(101, switch)
    if "greeting" in exchange.query:
        text = exchange.query["greeting"].encode()
        exchange.send(bytes([0x81, len(text)]) + text)
        exchange.pause()
    while data := exchange._connection.sock.recv(1 << 16):
        exchange.send(data)
    exchange.close()
