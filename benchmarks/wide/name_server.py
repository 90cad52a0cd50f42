"""The model's name server, over UDP.

A live name has one A record and no AAAA record. The server shares the CPUs with the contender, so
it reads only the question, which also makes it ignore EDNS, as an old server would.
"""

import heapq
import re
import select
import socket
import struct
import sys
import time

from benchmarks.wide import model

TTL = 300
TICK = 0.002  # it sleeps this long between batches, which is cheaper than waking for each query
RECEIVE_BUFFER = 16 << 20
_SO_RCVBUFFORCE = 33

_HEADER_SIZE = 12
_TYPE_A, _TYPE_SOA, _CLASS_IN = 1, 6, 1
_NO_ERROR, _NO_SUCH_NAME = 0x8180, 0x8183  # with the flags of a recursive server's response
_ZONE = b"".join(bytes([len(label)]) + label for label in model.DOMAIN.encode().split(b".")) + b"\0"
_HOST = re.compile(rb".h(\d+)" + re.escape(_ZONE), re.DOTALL | re.IGNORECASE)
_NAME_IN_QUESTION = b"\xc0\x0c"


def _record(name, kind, data):
    return name + struct.pack("!HHIH", kind, _CLASS_IN, TTL, len(data)) + data


# An empty answer carries the zone's SOA record, which says how long it may be remembered.
_SOA = _record(_ZONE, _TYPE_SOA, _ZONE + _ZONE + struct.pack("!5I", 1, TTL, TTL, TTL, TTL))


def respond(web, query):
    """The delay and the response, or None for a name that never answers."""
    name_end = query.index(0, _HEADER_SIZE) + 1
    (kind,) = struct.unpack_from("!H", query, name_end)
    host = _HOST.match(query, _HEADER_SIZE)
    number = int(host[1]) if host else 0
    fate = web.fate(number) if host else model.ABSENT
    if fate == model.SILENT:
        return None
    if fate == model.LIVE and kind == _TYPE_A:
        header = struct.pack("!5H", _NO_ERROR, 1, 1, 0, 0)
        record = _record(_NAME_IN_QUESTION, _TYPE_A, web.address(number))
    else:
        header = struct.pack("!5H", _NO_ERROR if fate == model.LIVE else _NO_SUCH_NAME, 1, 0, 1, 0)
        record = _SOA
    question = query[_HEADER_SIZE : name_end + 4]
    return model.answer_seconds(number), query[:2] + header + question + record


def _listen():
    server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    try:
        server.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, RECEIVE_BUFFER)
    except PermissionError:  # only root may exceed net.core.rmem_max
        server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER)
    server.bind((model.NAME_SERVER, 53))
    server.setblocking(False)
    return server


def _waiting_queries(server):
    try:
        while True:
            yield server.recvfrom(4096)
    except BlockingIOError:
        return


def serve(web):
    return serve_model(model.Web(*web))


def serve_model(web):
    """Serves until the next line on stdin, and then yields its counts."""
    server = _listen()
    delayed = []  # a heap of (when it is due, response, client)
    queries = most_outstanding = 0
    yield
    while not select.select([sys.stdin], [], [], TICK)[0]:
        now = time.monotonic()
        for query, client in _waiting_queries(server):
            queries += 1
            if answer := respond(web, query):
                seconds, response = answer
                heapq.heappush(delayed, (now + seconds, response, client))
        most_outstanding = max(most_outstanding, len(delayed))
        while delayed and delayed[0][0] <= now + TICK / 2:
            _, response, client = heapq.heappop(delayed)
            server.sendto(response, client)
    yield {"queries": queries, "most_outstanding": most_outstanding}
