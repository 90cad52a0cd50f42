"""When to fork, whom to retire, and where to send a client. Pure functions."""

from collections.abc import Sequence
from typing import NamedTuple

from mhs.config import SchedulerSettings

_FIRST_DELAY = 0.1
_LONGEST_DELAY = 10.0


class Load(NamedTuple):
    """What the scheduler knows of an instance that takes clients."""

    pages: int = 0
    connections: int = 0
    expected: int = 0  # clients that were given its port and haven't shown up yet
    idle_for: float = 0.0  # seconds since it last had a client
    suspect: bool = False  # it has missed a heartbeat


def least_busy(loads: Sequence[Load], max_connections: int) -> int:
    """The index of the instance for the next client."""

    def busyness(index: int) -> tuple[bool, bool, int]:
        load = loads[index]
        clients = load.connections + load.expected
        return load.suspect, clients >= max_connections, load.pages + clients

    return min(range(len(loads)), key=busyness)


def fork_reason(
    loads: Sequence[Load], starting: int, settings: SchedulerSettings, max_connections: int
) -> str | None:
    """Why one more instance is needed, or None."""
    count = len(loads) + starting
    if count < settings.instance_min:
        return f"{count} running, and instance_min is {settings.instance_min}"
    if starting or count >= settings.instance_max:
        return None
    open_to_clients = [load for load in loads if load.connections < max_connections]
    if not open_to_clients:
        return f"every instance has reached max_connections ({max_connections})"
    lowest = min(load.pages for load in open_to_clients)
    if lowest >= settings.load:
        return f"the least busy has {lowest} pages, and load is {settings.load}"
    return None


def to_retire(
    loads: Sequence[Load], settings: SchedulerSettings, max_connections: int
) -> int | None:
    """The index of an instance that is no longer needed, or None."""
    for index, load in reversed(list(enumerate(loads))):
        unused = not (load.connections or load.expected) and load.idle_for >= settings.retire_after
        others = [other for at, other in enumerate(loads) if at != index and not other.suspect]
        if unused and not fork_reason(others, 0, settings, max_connections):
            return index
    return None


def restart_delay(crashes: int) -> float:
    """The wait before replacing an instance, after `crashes` in quick succession."""
    return 0.0 if crashes < 2 else min(_LONGEST_DELAY, _FIRST_DELAY * (1 << min(crashes - 2, 20)))
