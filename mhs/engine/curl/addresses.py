"""Handing the resolver's answers to libcurl, and keeping libcurl's own cache of them small.

That cache belongs to the multi, and can only be changed through a handle's RESOLVE option, when
that handle starts. Each entry in it makes every transfer dearer, numeric hosts included. So a
handle that changes its route also takes out entries that are no longer in use.
"""

from collections import OrderedDict

from mhs.engine.routes import Route

_IDLE_ENTRIES = 64
_CHECKED_AT_A_TIME = 4


class AddressCache:
    def __init__(self) -> None:
        # With the name and port of each one's entry. The least recently used comes first.
        self._routes: OrderedDict[Route, str] = OrderedDict()
        self._users: dict[str, int] = {}  # of each entry: routes may share a name and port
        self._removals: list[str] = []

    def changes_for(self, route: Route, running: int) -> list[str]:
        """The RESOLVE list of a handle that now takes `route`, while so many others run."""
        changes, self._removals, routes = self._removals, [], self._routes
        for _ in range(min(_CHECKED_AT_A_TIME, len(routes) - running - _IDLE_ENTRIES)):
            oldest = next(iter(routes))
            if oldest.running:
                routes.move_to_end(oldest)
            else:
                key = routes.pop(oldest)
                oldest.note_change()
                if others := self._users.pop(key) - 1:
                    self._users[key] = others
                else:
                    changes.append(f"-{key}")
        for named in route.lookups:
            if named in routes:
                routes.move_to_end(named)
                key = routes[named]
            else:
                key = routes[named] = _key(named)
                self._users[key] = self._users.get(key, 0) + 1
            if named.addresses:
                listed = ",".join([f"[{a}]" if ":" in a else a for a in named.addresses])
                # A leading "-" would mean removal. "+" lets the entry expire, and does no harm.
                changes.append(f"+{key}:{listed}" if key[0] == "-" else f"{key}:{listed}")
        return changes

    def undelivered(self, changes: list[str]) -> None:
        """The handle with these changes never started."""
        self._removals += [change for change in changes if change[0] == "-"]


def _key(route: Route) -> str:
    name = f"[{route.name}]" if ":" in route.name else route.name
    return f"{name}:{route.origin.port}"
