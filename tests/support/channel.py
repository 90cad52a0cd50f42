"""A stand-in for the engine's Channel, whose transfers end when the test says so."""

from mhs.errors import FAILURES
from mhs.result import Facts, Progress, Result


class ScriptedTransfer:
    def __init__(self, channel, request, on_done, tag):
        self.request = request
        self.url = getattr(request, "url", request)
        self.result = None
        self.code = 0
        self._channel = channel
        self._on_done = on_done
        self._tag = tag

    def cancel(self):
        self._channel.running.remove(self)

    def progress(self):
        return Progress("queued", 0, None, 0)

    def trend(self):
        return "constant"

    def head(self):
        return None

    def fail_at_once(self):
        self.result, self.code = self._result(0, "bad_url"), FAILURES["bad_url"].code

    def finish(self, status=200, error=None, body=b"page"):
        self._channel.running.remove(self)
        self.code = FAILURES[error].code if error else 0
        self._on_done(self._tag, self._result(status, error), _Body(body))

    def _result(self, status, error):
        return Result(
            self.url, status, error, error or "", b"", b"", Facts(4, 1, 0, 0, 0, 0, 1, b"-")
        )


class _Body(bytes):
    def __iter__(self):
        yield bytes(self)


class ScriptedChannel:
    """A URL that starts with `bad` fails at once, as a malformed one does."""

    def __init__(self, max_pages=1000):
        self.started = []
        self.running = []
        self.held_pages = 0
        self.held_bytes = 0
        self._max_pages = max_pages

    @property
    def full(self):
        return len(self.running) + self.held_pages >= self._max_pages

    def fetch(self, request, on_done, tag=None, *_, upload=None):
        transfer = ScriptedTransfer(self, request, on_done, tag)
        self.started.append(transfer)
        self.running.append(transfer)
        if transfer.url.startswith("bad"):
            transfer.fail_at_once()
        return transfer

    def first(self, requests, on_done, tag, *_):
        return self.fetch("race", on_done, tag)

    def hold(self, pages, size):
        self.held_pages += pages
        self.held_bytes += size

    def reserve(self, size):
        return True

    def tidy(self, steps):
        for _ in steps:
            pass

    def watch(self, job, on_progress):
        pass

    def trace(self, on_trace):
        pass

    def set_name(self, name):
        pass

    def limit_per_origin(self, count):
        pass
