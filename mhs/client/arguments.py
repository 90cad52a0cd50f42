"""The keyword arguments of a client's methods: options, shorthands for them, and `tag`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from mhs.client.calls import many, split
from mhs.errors import RequestError
from mhs.request import NO_OPTIONS, Options, Request, make_options, with_encoded_body
from mhs.shorthands import encode_fields, with_query

_NOT_OPTIONS = frozenset({"params", "json", "data", "tag"})


class Arguments:
    def __init__(self, values: Mapping[str, Any]) -> None:
        self._query, self._tag = "", None
        if _NOT_OPTIONS.isdisjoint(values):
            self.options = make_options(values)
            return
        options = make_options({k: v for k, v in values.items() if k not in _NOT_OPTIONS})
        self.options = replace(
            options, **with_encoded_body(options, values.get("json"), values.get("data"))
        )
        self._tag = values.get("tag")
        if values.get("params") is not None:
            self._query = encode_fields("params", values["params"])

    def apply(self, request: str | Request) -> str | Request:
        """`request` with the query and the tag, which can't go into shared options."""
        if not self._query and self._tag is None:
            return request
        url = with_query(split(request, NO_OPTIONS)[0], self._query)
        if isinstance(request, str):
            return url if self._tag is None else Request(url, tag=self._tag)
        return replace(request, url=url, tag=self._tag if request.tag is None else request.tag)

    def apply_to_all(self, requests: Iterable[str | Request]) -> Iterable[str | Request]:
        checked: Iterable[str | Request] = many(requests)
        return map(self.apply, checked) if self._query or self._tag is not None else checked

    def for_one(self, request: str | Request) -> tuple[str, Options, Any]:
        """The URL, all the options, and the tag."""
        request = self.apply(request)
        return *split(request, self.options), getattr(request, "tag", None)


def check_concurrency(concurrency: object) -> None:
    if not isinstance(concurrency, int) or concurrency < 1:
        raise RequestError("concurrency must be a whole number, 1 or more")
