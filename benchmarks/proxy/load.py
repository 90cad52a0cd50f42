"""The clients, as workers on bare sockets, so that they leave the cores to the proxy.

Connections, handshakes and each connection's first request are outside the clock for every proxy.
"""

import itertools
import select
import socket
import ssl
import time
import zlib
from urllib.parse import urlsplit

from benchmarks import pages

_HEADERS = "User-Agent: benchmark/1.0\r\nAccept: */*\r\nAccept-Encoding: gzip, deflate\r\n"


def _connect(port):
    sock = socket.create_connection(("127.0.0.1", port))
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sock


def _read_head(sock):
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        head += sock.recv(1) or _fail(f"the connection ended after {head!r}")
    if head[9:12] != b"200":
        _fail(f"a wrong answer: {head!r}")


def _fail(message):
    raise SystemExit(message)


def _tunnel(port, authority):
    sock = _connect(port)
    sock.sendall(f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n\r\n".encode())
    _read_head(sock)
    return sock


def _get(target, authority):
    return f"GET {target} HTTP/1.1\r\nHost: {authority}\r\n{_HEADERS}\r\n".encode()


def small_pages(port, base, size, ca_file, at_once, seconds):
    """Yields the number of pages. Each has its own URL, and its body is compared."""
    url, bodies, numbers = urlsplit(base), pages.bodies(size), itertools.count()
    context = ssl.create_default_context(cafile=ca_file) if ca_file else None
    template = _get(f"{url.path if context else base}/%02d?%d", url.netloc)
    poll, sockets, wanted, received = select.epoll(), {}, {}, {}

    def ask(fd):
        number = next(numbers)
        wanted[fd], received[fd] = bodies[number % pages.FILES], b""
        sockets[fd].sendall(template % (number % pages.FILES, number))

    def is_answered(fd):
        data = received[fd] = received[fd] + (sockets[fd].recv(65536) or _fail("it hung up"))
        head, _, body = data.partition(b"\r\n\r\n")
        if head[9:12] != b"200" or (len(body) >= size and body != wanted[fd]):
            _fail(f"a wrong answer: {data[:500]!r}")
        return len(body) == size

    for _ in range(at_once):
        if context:
            sock = context.wrap_socket(_tunnel(port, url.netloc), server_hostname=url.hostname)
        else:
            sock = _connect(port)
        sockets[sock.fileno()] = sock
        poll.register(sock, select.EPOLLIN)
        ask(sock.fileno())
        while not is_answered(sock.fileno()):
            pass
    yield
    count, running, end = 0, at_once, time.monotonic() + seconds
    for fd in sockets:
        ask(fd)
    while running:
        goes_on = time.monotonic() < end
        for fd, _ in poll.poll():
            if is_answered(fd):
                count += 1
                if goes_on:
                    ask(fd)
                else:
                    running -= 1
    yield count


def large_body(port, url, size):
    """Yields the body's checksum. It is plain HTTP, so that TLS at the ends sets no ceiling."""
    url, buffer, checksum = urlsplit(url), memoryview(bytearray(1 << 20)), 0
    sock = _tunnel(port, url.netloc)
    yield
    sock.sendall(_get(url.path, url.netloc))
    _read_head(sock)
    while size > 0:
        count = sock.recv_into(buffer) or _fail("it hung up")
        checksum, size = zlib.crc32(buffer[:count], checksum), size - count
    yield checksum


def idle_tunnels(port, base, size, count):
    """Opens them, and later shows that each still leads to the origin."""
    url, body = urlsplit(base), pages.bodies(size)[0]

    def use(sock):
        sock.sendall(_get(f"{url.path}/00", url.netloc))
        data = b""
        while not data.endswith(body):
            data += sock.recv(65536) or _fail("it hung up")

    tunnels = [_tunnel(port, url.netloc) for _ in range(count)]
    yield
    for sock in tunnels:
        use(sock)
    yield len(tunnels)
