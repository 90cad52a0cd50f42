"""One session's cookies."""

import pycurl

_MOST = 3000


class Jar:
    def __init__(self) -> None:
        self._share = pycurl.CurlShare()
        self._share.setopt(pycurl.SH_SHARE, pycurl.LOCK_DATA_COOKIE)
        self._set_since_count = 0

    def attach(self, curl: pycurl.Curl) -> None:
        curl.setopt(pycurl.SHARE, self._share)
        curl.setopt(pycurl.COOKIEFILE, "")

    def trim(self, curl: pycurl.Curl, head: bytes) -> None:
        """After a response, drop the oldest cookies if need be. libcurl has no bound on a jar."""
        self._set_since_count += head.lower().count(b"\nset-cookie:")
        if self._set_since_count < _MOST // 4:
            return
        self._set_since_count = 0
        cookies = curl.getinfo_raw(pycurl.INFO_COOKIELIST)
        if len(cookies) > _MOST:
            curl.setopt(pycurl.COOKIELIST, "ALL")
            for cookie in cookies[-_MOST:]:
                curl.setopt(pycurl.COOKIELIST, cookie)
