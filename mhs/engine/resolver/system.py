"""Asking the system's resolver, which knows every source of names but blocks a thread for each."""

import socket
import threading
from functools import partial

from mhs.engine.resolver.source import Addresses, OnOutcome, Outcome, Problem, lacks_ipv4, with_ipv4
from mhs.net.loop import Loop
from mhs.net.threads import Mailbox

_TTL = 60.0  # getaddrinfo doesn't tell the real one
_PROBLEMS = {
    socket.EAI_NONAME: Problem.NO_SUCH_NAME,
    getattr(socket, "EAI_NODATA", None): Problem.NO_ADDRESS,
    getattr(socket, "EAI_ADDRFAMILY", None): Problem.NO_ADDRESS,
}


def _ask_system(name: str, family: socket.AddressFamily) -> Outcome:
    try:
        found = socket.getaddrinfo(name.encode(), None, family, socket.SOCK_STREAM)
    except OSError as error:
        return _PROBLEMS.get(error.errno, Problem.SERVER_FAILED)
    return Addresses(tuple(dict.fromkeys(str(entry[4][0]) for entry in found)), _TTL)


class SystemSource:
    capacity = 64
    retry_delays: tuple[float, ...] = ()  # it has tried again by itself

    def __init__(self, loop: Loop, on_outcome: OnOutcome) -> None:
        self.under_way = 0
        self._on_outcome = on_outcome
        self._mailbox = Mailbox(loop)

    def ask(self, name: str) -> None:
        self.under_way += 1
        try:
            # A daemon, since getaddrinfo can't be interrupted, and must not delay an exit.
            threading.Thread(target=self._look_up, args=[name], daemon=True).start()
        except RuntimeError:  # the system allows no more threads
            self._report(name, Problem.UNREACHABLE)

    def _look_up(self, name: str) -> None:
        outcome = _ask_system(name, socket.AF_UNSPEC)
        if isinstance(outcome, Addresses) and lacks_ipv4(outcome):  # which can hide a failure
            outcome = with_ipv4(outcome, _ask_system(name, socket.AF_INET))
        self._report(name, outcome)

    def _report(self, name: str, outcome: Outcome) -> None:
        self._mailbox.post(partial(self._pass_on, name, outcome))

    def _pass_on(self, name: str, outcome: Outcome) -> None:
        self.under_way -= 1
        self._on_outcome(name, outcome)

    def tick(self) -> None:
        pass

    def rest(self) -> None:
        pass

    def close(self) -> None:
        self._mailbox.close()
