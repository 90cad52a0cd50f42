"""The sending half of a handle whose request body is streamed. Other handles have none."""

import select
from collections.abc import Callable

import pycurl

from mhs.http.streamed_body import StreamedBody

_SEND_SIZE = 64 * 1024


class BodySender:
    """Feeds one hop's body to libcurl, and pauses the sending while its owner is behind."""

    def __init__(
        self,
        curl: pycurl.Curl,
        body: StreamedBody,
        resume: Callable[[], None],
        may_repeat: Callable[[], bool],
        call_soon: Callable[[Callable[[], None]], None],
    ) -> None:
        if not body.rewind():  # or its rest would pass for the whole
            raise pycurl.error("a streamed body can't be sent again")
        self.body = body
        self.is_waiting = False  # for the body's owner, which is no fault of the origin
        self.waits = 0
        self._resume = resume
        self._may_repeat = may_repeat
        self._call_soon = call_soon
        self._curl = curl
        self._input: select.poll | None = None  # tells if the origin has sent something
        self._put_off: bytes | None = None  # taken, but not yet given to libcurl
        self._is_over = False
        curl.setopt(pycurl.UPLOAD, 1)
        curl.setopt(pycurl.INFILESIZE_LARGE, -1 if body.length is None else body.length)
        curl.setopt(pycurl.UPLOAD_BUFFERSIZE, _SEND_SIZE)
        curl.setopt(pycurl.READFUNCTION, self._read)
        curl.setopt(pycurl.SEEKFUNCTION, self._seek)

    def _read(self, most: int) -> bytes | int:
        if data := self._put_off:
            self._put_off = data[most:]
            return data[:most]
        data = self.body.take(most, self._data_came)
        self.is_waiting = data is None
        if data is None:
            self.waits += 1
            return pycurl.READFUNC_PAUSE
        if data and self._input and self._input.poll(0):
            # An origin that refuses a body often resets the connection at once. If libcurl met that
            # while sending, it would drop the answer that came before. So it has to read first.
            self._put_off = data
            self._call_soon(self._data_came)
            return pycurl.READFUNC_PAUSE
        return data

    def _data_came(self) -> None:
        self.is_waiting = False
        if self._is_over:
            return
        if not self._input and (fd := self._curl.getinfo(pycurl.ACTIVESOCKET)) >= 0:
            self._input = select.poll()
            self._input.register(fd, select.POLLIN)
        self._resume()

    def _seek(self, _offset: int, _origin: int) -> int:
        """libcurl wants to send the request again, as after a challenge or a dead connection."""
        if not self.body.taken or (self._may_repeat() and self.body.rewind()):
            self._input = self._put_off = None
            return pycurl.SEEKFUNC_OK
        return pycurl.SEEKFUNC_FAIL

    def end(self) -> None:
        self._is_over = True
