"""The objects below one s3:// URL. This is the only module that knows obstore."""

import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from mhs.bulk.model import FolderError
from mhs.errors import ConfigError
from mhs.extras import install_command

_URL = re.compile(r"s3://([\w.-]+)(?:/(.*))?", re.IGNORECASE | re.ASCII | re.DOTALL)
_PART_SIZE, _PARTS_AT_ONCE = 8 << 20, 4
_READ_AHEAD = 1 << 19  # bytes
_RETRY_SECONDS = 20
_QUICK_TIMEOUT, _BULK_TIMEOUT = 15, 120  # seconds for one request
# Each is enough for obstore. With none, it would ask the machine's metadata address, and so wait
# in vain on most machines, and on others act in a role that the user may not have meant.
_CREDENTIALS = (
    ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
    ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
    ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",),
    ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
    ("AWS_METADATA_ENDPOINT",),
)
_TRUE = ("1", "true", "on", "yes", "y")  # as obstore reads a flag
_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")


class StoreError(FolderError):
    """An object store has failed or refused."""


def split_url(url: str) -> tuple[str, str]:
    """The bucket, and the key or prefix without slashes at its ends."""
    match = _URL.fullmatch(url)
    path = (match[2] or "").strip("/") if match else ""
    has_odd_part = path and ({"", ".", ".."} & set(path.split("/")) or not path.isprintable())
    if not match or has_odd_part:
        raise ConfigError("expected s3://BUCKET/PATH, with no login and no empty or dotted parts")
    return match[1], path


class Bucket:
    """Names are relative to the URL. A missing object raises FileNotFoundError."""

    def __init__(self, url: str) -> None:
        bucket, prefix = split_url(url)
        self.url = f"s3://{bucket}/{prefix}".rstrip("/")
        self._prefix = f"{prefix}/" if prefix else ""
        self._quick = _connect(bucket, _QUICK_TIMEOUT)
        self._bulk = _connect(bucket, _BULK_TIMEOUT)
        self._outage: str | None = None

    def sizes(self, folder: str = "") -> dict[str, int]:
        """Of the objects directly in `folder`, by their names there."""
        with self._errors("list", folder):
            found = self._quick.list_with_delimiter(self._prefix + folder or None)["objects"]
        return {each["path"].rpartition("/")[2]: each["size"] for each in found}

    def read(self, name: str) -> tuple[bytes, str]:
        """A small object's bytes and ETag."""
        with self._errors("read", name):
            result = self._quick.get(self._prefix + name)
            etag = result.meta["e_tag"]
            return bytes(result.bytes()), etag

    def open(self, name: str) -> "ObjectReader":
        with self._errors("read", name):
            about = self._quick.head(self._prefix + name)

        def read_range(start: int, end: int) -> bytes:
            options = {"range": (start, end), "if_match": about["e_tag"]}
            with self._errors("read", name, may_be_missing=False):
                return bytes(self._bulk.get(self._prefix + name, options=options).bytes())

        return ObjectReader(read_range, about["size"])

    def write(self, name: str, pieces: Iterable[bytes], confirm: Callable[[], None]) -> None:
        """The object appears whole or not at all. `confirm` may raise at the last moment."""
        from obstore import open_writer

        # Not in a `with`, which would complete the object even after an exception.
        writer = open_writer(
            self._bulk, self._prefix + name, buffer_size=_PART_SIZE, max_concurrency=_PARTS_AT_ONCE
        )
        for piece in pieces:
            with self._errors("write", name, may_be_missing=False):
                writer.write(piece)
        confirm()
        with self._errors("write", name, may_be_missing=False):
            writer.close()

    def swap(self, name: str, data: bytes, etag: str | None) -> str | None:
        """Write it if it still has this ETag, or with None if it is absent. Gives the new ETag."""
        from obstore.exceptions import AlreadyExistsError, PreconditionError

        with self._errors("write", name, may_be_missing=False):
            try:
                mode = {"e_tag": etag} if etag else "create"
                new: str = self._quick.put(self._prefix + name, data, mode=mode)["e_tag"]
            except (AlreadyExistsError, PreconditionError):
                return None
        return new

    def delete(self, names: Iterable[str]) -> None:
        if paths := [self._prefix + name for name in names]:
            with self._errors("delete from", "", may_be_missing=False):
                self._quick.delete(paths)

    @contextmanager
    def _errors(self, verb: str, name: str, may_be_missing: bool = True) -> Iterator[None]:
        from obstore.exceptions import BaseError

        if self._outage:  # a run that is ending would otherwise sit through the retries many times
            raise StoreError(self._outage)
        try:
            yield
        except (BaseError, OSError) as error:
            text = str(error).partition("\n\nDebug source")[0]
            if (
                may_be_missing
                and isinstance(error, FileNotFoundError)
                and "NoSuchBucket" not in text
            ):
                raise
            message = f"can't {verb} {f'{self.url}/{name}'.rstrip('/')}: {_cause(text)}"
            if "retry_timeout" in text:
                self._outage = message
            raise StoreError(message) from None


class ObjectReader(io.RawIOBase):
    """One version of an object as a file, which is read in ranges."""

    def __init__(self, read_range: Callable[[int, int], bytes], size: int) -> None:
        self.size = size
        self._read_range = read_range
        self._position = 0
        self._block, self._block_start = b"", 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        end = self.size if size < 0 else min(self.size, start + size)
        if start >= end:
            return b""
        if start < self._block_start or end > self._block_start + len(self._block):
            self._block = self._read_range(start, min(self.size, max(end, start + _READ_AHEAD)))
            self._block_start = start
        self._position = end
        return self._block[start - self._block_start : end - self._block_start]

    def close(self) -> None:
        """It holds no connection, and stays usable, so that its last block can be read again."""


def open_object(url: str) -> ObjectReader:
    """Raises ConfigError if it can't be read."""
    bucket, key = split_url(url)
    if not key or url.endswith("/"):
        raise ConfigError(f"{url} is a prefix; name an object, with one -i for each")
    try:
        return Bucket(f"s3://{bucket}").open(key)
    except FileNotFoundError:
        raise ConfigError(f"can't read {url}: there is no such object") from None
    except StoreError as error:
        raise ConfigError(str(error)) from None


def _connect(bucket: str, timeout: float) -> Any:
    try:
        from obstore.exceptions import BaseError
        from obstore.store import S3Store
    except ImportError:
        raise ConfigError(f"s3:// needs obstore: {install_command('obstore')}") from None
    is_anonymous = os.environ.get("AWS_SKIP_SIGNATURE", "").lower() in _TRUE
    if not is_anonymous and not any(all(map(os.environ.get, names)) for names in _CREDENTIALS):
        raise ConfigError(
            "s3:// needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. For a profile, set what"
            " `aws configure export-credentials --format env` prints; for an EC2 instance's role,"
            " AWS_METADATA_ENDPOINT; for a public bucket, AWS_SKIP_SIGNATURE=true"
        )
    endpoints = {name: os.environ[name].lower() for name in _ENDPOINTS if name in os.environ}
    for name, endpoint in endpoints.items():
        if not re.fullmatch(r"https?://[!-~]+", endpoint):
            raise ConfigError(f"{name} must be a URL that starts with https:// or http://")
    try:
        return S3Store(
            bucket,
            client_options={
                "allow_http": any(each.startswith("http:") for each in endpoints.values()),
                "timeout": timedelta(seconds=timeout),
            },
            retry_config={
                "backoff": {"max_backoff": timedelta(seconds=3)},
                "max_retries": 100,
                "retry_timeout": timedelta(seconds=_RETRY_SECONDS),
            },
        )
    except (BaseError, ValueError) as error:
        raise ConfigError(f"the AWS_ variables can't be used: {_cause(str(error))}") from None


def _cause(text: str) -> str:
    """The store's own words, where obstore's long message has them."""
    said = re.findall(r"<(?:Code|Message)>([^<]+)<", text)
    return (": ".join(said) or " ".join(text.partition("\n\n")[0].split()))[:500]
