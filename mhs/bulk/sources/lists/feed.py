"""Handing a list to a run, which must not wait for it."""

from collections.abc import Iterator
from itertools import islice

from mhs.bulk.model import ListEntry

_SLICE = 500
_READ_AHEAD = 8 * _SLICE


class Feed:
    """Slices of a list. If reading may block, as on a pipe, a thread does it."""

    def __init__(self, entries: Iterator[ListEntry], may_block: bool) -> None:
        self._entries = entries
        self._arrived = None
        if may_block:
            import queue
            import threading

            self._arrived = queue.Queue[ListEntry | Exception | None](_READ_AHEAD)
            self._ended = False
            threading.Thread(target=self._read, name="mhs-list", daemon=True).start()
        else:
            # An ambiguous list is refused here, before the output folder is touched.
            self._first = list(islice(entries, _SLICE))

    def take(self) -> list[ListEntry] | None:
        """What has arrived, which may be nothing. None at the end."""
        if self._arrived is None:
            first, self._first = self._first, []
            return first or list(islice(self._entries, _SLICE)) or None
        entries: list[ListEntry] = []
        while not self._ended and len(entries) < _SLICE and not self._arrived.empty():
            item = self._arrived.get()
            if isinstance(item, Exception):
                raise item
            if item is None:
                self._ended = True
            else:
                entries.append(item)
        return entries or (None if self._ended else [])

    def _read(self) -> None:
        assert self._arrived
        try:
            for entry in self._entries:
                self._arrived.put(entry)
            self._arrived.put(None)
        except Exception as error:
            self._arrived.put(error)
