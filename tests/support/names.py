"""A name server on loopback. A name's first label says what happens to it.

slow-MS    answers after that many milliseconds     missing   doesn't exist
again-N    fails for the moment, N times            silent    never answers
ttl-S      may be remembered for S seconds          empty     exists, without an address
half-N     like again-N, but for IPv4 alone           six-N     likewise for IPv6 alone

`addresses` gives a name other addresses than 127.0.0.1. With `failing`, every query fails.
So does each for a name under broken.test.
"""

import heapq
import re
import select
import socket
import threading
import time

import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset


class NameServer:
    def __init__(self):
        self.addresses = {}
        self.failing = False
        self.queries = []  # the name of each query for an IPv4 address, without repeats
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        self._socket.bind(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._socket.getsockname()[1]}"
        self._ids = {}
        self._stopped = False
        self._thread = threading.Thread(target=self._serve)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped = True
        self._thread.join()
        self._socket.close()

    def _serve(self):
        delayed = []
        while not self._stopped:
            if select.select([self._socket], [], [], 0.005)[0]:
                data, client = self._socket.recvfrom(4096)
                if answer := self._answer(dns.message.from_wire(data)):
                    delay, response = answer
                    heapq.heappush(delayed, (time.monotonic() + delay, response.to_wire(), client))
            while delayed and delayed[0][0] <= time.monotonic():
                self._socket.sendto(*heapq.heappop(delayed)[1:])

    def _answer(self, query):
        [question] = query.question
        name, wants_4 = question.name.to_text(True).lower(), question.rdtype == dns.rdatatype.A
        word, number = re.match(r"([a-z]*)(?:-(\d+))?", name).groups("0")
        # A query whose answer is late comes again, with the same id.
        ids = self._ids.setdefault((name, wants_4), set())
        if wants_4 and query.id not in ids:
            self.queries.append(name)
        ids.add(query.id)
        if word == "silent":
            return None
        response = dns.message.make_response(query, recursion_available=True)
        addresses = [a for a in self.addresses.get(name, ["127.0.0.1"]) if ("." in a) == wants_4]
        falters = word == "again" or word == ("half" if wants_4 else "six")
        if self.failing or name.endswith(".broken.test") or (falters and len(ids) <= int(number)):
            response.set_rcode(dns.rcode.SERVFAIL)
        elif word == "missing" or not name.endswith(".test"):
            response.set_rcode(dns.rcode.NXDOMAIN)
        elif addresses and word != "empty":
            ttl = int(number) if word == "ttl" else 300
            records = dns.rrset.from_text(question.name, ttl, "IN", question.rdtype, *addresses)
            response.answer.append(records)
        if word == "six" and wants_4:
            return 0.02, response  # c-ares reports the outcome of the answer that comes last
        return int(number) / 1000 if word == "slow" else 0, response
