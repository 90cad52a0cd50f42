"""The scripted origin server. routes.py lists what it serves, exchange.py how it misbehaves.

Each connection has a thread and a raw socket, so a handler is plain sequential code and can put
any bytes on the wire. A handler's own exception is raised again by `Origin.stop`.
"""

import contextlib
import os
import select
import socket
import threading
import time
from urllib.parse import urlencode

from tests.support import routes
from tests.support.exchange import Connection, Exchange, Over
from tests.support.helpers import PATIENCE, listen_on_new_port, missing, wait_for


class Gate:
    """Holds responses until `release`. `url` is a page behind it, and `body` that page's bytes."""

    def __init__(self, url, body):
        self.url = url
        self.body = body
        self.arrived = []  # every Exchange that has reached the gate
        self._read, self._write = os.pipe()

    def hold(self, exchange):
        self.arrived.append(exchange)
        exchange.pause(until=self._read)

    def wait(self, count=1):
        """Wait until that many requests have reached the gate."""
        wait_for(
            lambda: len(self.arrived) >= count,
            message=lambda: f"{len(self.arrived)} of {count} requests are at the gate",
        )

    def wait_for_hangup(self, count=1):
        wait_for(lambda: sum(x.hung_up for x in self.arrived) >= count, message="a hang-up")

    def release(self):
        """Open the gate for good."""
        os.write(self._write, b"!")

    def close(self):
        os.close(self._read)
        os.close(self._write)


class Origin:
    """Listens from construction until `stop`. `tls` is an SSLContext; see Authority."""

    def __init__(self, host="127.0.0.1", port=0, *, tls=None):
        self.host = host
        self.requests = []  # every Exchange, in order of arrival
        self.open = 0  # requests being answered now
        self.peak = 0  # the most that ever were
        self.connections = 0  # accepted so far
        self.gates = {}
        self._tls = tls
        self._handlers = {}
        self._sockets = {}
        self._threads = []
        self._errors = []
        self._lock = threading.Lock()
        self._stopped = False
        self._listener = _listen(host, port)
        self.port = self._listener.getsockname()[1]
        self._wake_read, self._wake_write = os.pipe()
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def url(self, path="/text", *, host=None, **query):
        """The URL of `path`. Keywords become query parameters; `with_` stands for `with`."""
        host = host or (f"[{self.host}]" if ":" in self.host else self.host)
        if query:
            named = {name.rstrip("_"): value for name, value in query.items()}
            path += ("&" if "?" in path else "?") + urlencode(named, doseq=True)
        return f"{'https' if self._tls else 'http'}://{host}:{self.port}{path}"

    def route(self, path, handler):
        """Let `handler(exchange)` answer `path`; a final `*` matches anything. Gives the URL."""
        self._handlers[path] = handler
        return self.url(path.rstrip("*"))

    def page(self, path, body, status=200, headers=()):
        """Serve a fixed body at `path`. Gives the URL."""
        return self.route(path, lambda exchange: exchange.reply(status, body, headers))

    def gate(self, size=1000, after=None, **query):
        """A Gate that holds a page before its head, or `after` that many bytes of its body."""
        name = str(len(self.gates))
        query = {"seed": name, "gate": name} | query | ({} if after is None else {"after": after})
        url = self.url(f"/bytes/{size}", **query)
        self.gates[name] = Gate(url, routes.content(size, query["seed"]))
        return self.gates[name]

    def seen(self, prefix=""):
        """The requests whose target, or whole URL, starts with `prefix`."""
        prefix = prefix.removeprefix(self.url(""))
        return [exchange for exchange in self.requests if exchange.target.startswith(prefix)]

    def wait_for_requests(self, count=1, prefix=""):
        wait_for(
            lambda: len(self.seen(prefix)) >= count,
            message=lambda: f"{len(self.seen(prefix))} of {count} requests have come",
        )
        return self.seen(prefix)

    @property
    def hangups(self):
        """The requests whose client left before the reply was complete."""
        return [exchange for exchange in self.requests if exchange.hung_up]

    @property
    def open_connections(self):
        return len(self._sockets)

    def stop(self):
        if self._stopped:
            return
        self._stopped = True
        os.write(self._wake_write, b"!")
        self._acceptor.join()
        self._listener.close()
        with self._lock:
            for sock in self._sockets.values():
                with contextlib.suppress(OSError):
                    # Not the TLS socket's own method, which would upset a thread that is using it.
                    socket.socket.shutdown(sock, socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join(PATIENCE)
        for gate in self.gates.values():
            gate.close()
        os.close(self._wake_read)
        os.close(self._wake_write)
        if self._errors:
            raise self._errors[0]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def _accept(self):
        poll = select.poll()
        poll.register(self._listener, select.POLLIN)
        poll.register(self._wake_read, select.POLLIN)
        while poll.poll() and not self._stopped:
            with contextlib.suppress(OSError), contextlib.ExitStack() as on_failure:
                sock = on_failure.enter_context(self._listener.accept()[0])
                sock.setblocking(True)
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if self._tls:
                    sock = self._tls.wrap_socket(sock, True, do_handshake_on_connect=False)
                on_failure.pop_all()
                self._start(sock)

    def _start(self, sock):
        with self._lock:
            self.connections += 1
            self._sockets[self.connections] = sock
        connection = Connection(sock, self.connections)
        self._threads.append(threading.Thread(target=self._serve, args=[connection], daemon=True))
        self._threads[-1].start()

    def _serve(self, connection):
        try:
            if self._tls:
                connection.sock.do_handshake()
            while True:
                self._answer(Exchange(self, connection))
        except (OSError, Over):
            pass
        except Exception as error:
            self._errors.append(error)
        finally:
            with self._lock:
                self._sockets.pop(connection.number).close()

    def _answer(self, exchange):
        with self._lock:
            self.requests.append(exchange)
            self.open += 1
            self.peak = max(self.peak, self.open)
        try:
            self._handler_for(exchange.path)(exchange)
        except OSError:
            exchange.hung_up = not self._stopped
            raise
        finally:
            exchange.finish()
        if exchange.headers.get("connection") == "close":
            raise Over

    def finished(self, exchange):
        with self._lock:
            self.open -= 1
            exchange.ended = time.monotonic()

    def _handler_for(self, path):
        if path in self._handlers:
            return self._handlers[path]
        for pattern, handler in list(self._handlers.items()):
            if pattern.endswith("*") and path.startswith(pattern[:-1]):
                return handler
        return routes.dispatch


def _listen(host, port):
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        if port:
            listener = socket.create_server((host, port), family=family, backlog=4096)
        else:
            listener = listen_on_new_port(host, family=family, backlog=4096)
    except OSError as error:
        if port or host == "127.0.0.1":
            raise
        missing(f"this machine has no address {host}: {error}")
    listener.setblocking(False)
    return listener
