"""Stores and reads pages in a cache, and fails on a wrong one: `churn FOLDER SIZE SEED COUNT`."""

import random
import sys

from mhs.cache import Hit
from tests.cache.rig import URL, Rig, body_of, head, query

PAGES = 60


def page(number):
    return random.Random(number).randbytes([100, 5000, 40_000, 150_000][number % 4])


def step(rig, chance):
    """Returns whether it was a hit."""
    number = chance.randrange(PAGES)
    url = f"{URL}{number // 2}"
    if chance.random() < 0.02:
        rig.respond(rig.lookup(query(method="POST"), url), head())
    found = rig.lookup(query(f"A: {number}", max_age=0 if chance.random() < 0.1 else None), url)
    if not isinstance(found, Hit):
        status = 304 if found.validators else 200
        response = head("Cache-Control: max-age=60", "Vary: A", f'ETag: "{number}"', status=status)
        found = rig.respond(found, response, page(number))[1]
    if found is None:
        return False
    try:
        body = body_of(found)
    except OSError:  # damaged after it was opened
        return False
    assert b'ETag: "%d"' % number in found.head and body in (None, page(number))
    return body is not None


if __name__ == "__main__":
    size, seed, count = map(int, sys.argv[2:])
    rig, chance = Rig(sys.argv[1], size), random.Random(seed)
    for _ in range(count):
        if step(rig, chance):
            print("hit", flush=True)
    rig.cache.close()
