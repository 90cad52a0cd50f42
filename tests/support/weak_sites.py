"""Handlers for `Origin.route` that behave like sites with limits."""

import math
import threading
import time


class Crowded:
    """Takes `seconds` for a page, and refuses a request while `most` others are being served."""

    def __init__(self, most, seconds=0.02, status=503, page=lambda exchange: ("ok", {})):
        self.most, self.seconds, self.status, self.page = most, seconds, status, page
        self.serving = self.served = self.refused = 0
        self._lock = threading.Lock()

    def __call__(self, exchange):
        with self._lock:
            is_full = self.serving >= self.most
            self.refused += is_full
            self.serving += not is_full
        if is_full:
            return exchange.reply(self.status, "busy")
        time.sleep(self.seconds)
        with self._lock:
            self.serving -= 1
            self.served += 1
        return exchange.reply(200, *self.page(exchange))


class Metered:
    """Allows each Authorization `count` requests in a window, and says so in `headers(left, s)`."""

    def __init__(self, count, window, headers):
        self.count, self.window, self.headers = count, window, headers
        self.refused = 0
        self._windows = {}
        self._lock = threading.Lock()

    def __call__(self, exchange):
        user, now = exchange.headers.get("authorization"), time.monotonic()
        with self._lock:
            ends, used = self._windows.get(user, (0, 0))
            ends, used = (ends, used + 1) if now < ends else (now + self.window, 1)
            self._windows[user] = ends, used
            self.refused += used > self.count
        headers = self.headers(max(0, self.count - used), math.ceil(ends - now))
        exchange.reply(429 if used > self.count else 200, "ok", headers)
