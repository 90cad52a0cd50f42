"""The pages that nginx serves for throughput, and the check that every contender applies.

Every URL is distinct, so no cache of parsed URLs helps. It names one of 100 distinct files, and
carries its own number as the query.
"""

import random

FILES = 100
_LETTERS = bytes(b"etaoin shrdlu cmfwyp <p>vbgk.\nxz"[byte % 32] for byte in range(256))


def bodies(size):
    return [random.Random(number).randbytes(size).translate(_LETTERS) for number in range(FILES)]


def publish(root, size):
    """Write the files of one size, and return their folder's name."""
    folder = root / str(size)
    folder.mkdir(exist_ok=True)
    for number, body in enumerate(bodies(size)):
        (folder / f"{number:02}").write_bytes(body)
    return folder.name


class Pages:
    def __init__(self, base, size, count):
        self._stems = [f"{base}/{number:02}?" for number in range(FILES)]
        self._stem_length = len(self._stems[0])
        self._bodies = bodies(size)
        self._seen = bytearray(count)

    def urls(self):
        stems = self._stems
        return (f"{stems[number % FILES]}{number}" for number in range(len(self._seen)))

    def check(self, url, status, body):
        number = int(url[self._stem_length :])
        if status != 200 or body != self._bodies[number % FILES] or self._seen[number]:
            what = "a second result" if self._seen[number] else "a wrong result"
            raise SystemExit(f"{what} for {url}: status {status}, {len(body)} bytes")
        self._seen[number] = 1

    def start_over(self):
        self._seen = bytearray(len(self._seen))

    def check_complete(self):
        if missing := self._seen.count(0):
            raise SystemExit(f"{missing} URLs got no result")
