"""The cache's folder: its version, its key, and the names of its files.

Each URL has a folder, and each response a checksummed file in it. A database would be faster to
write, but lmdb maps its file and trusts it, so a damaged one kills every process that reads it,
and all its writers wait for one that is frozen. Here, damage costs one entry, nobody waits for a
lock, and one rename invalidates all that is stored for a URL.

These are the files in mhs-cache-v1. Numbers are little-endian, and times are seconds since 1970.

key
    32 random bytes, and their CRC-32. Names are 16-byte BLAKE2b hashes with this key, in hex.
tally
    The time of the last sweep (double), the units that it left (64 bits), and then a byte for each
    4 KiB left or written since.
invalidated
    256 slots, each with 8 bytes of a URL's hash and the time of its invalidation (double). They
    keep out responses that were under way then.
stamps
    512 slots of 8 random bytes. Whoever changes a URL's entries rewrites its slot, so that other
    processes check what they remember. Without that, they notice within a second.
entries/URL/PRIVATE
    An entry (see entry.py). URL is the hash of the URL, and PRIVATE that of all else that must be
    equal, apart from Vary. Its time of access is its last use.
entries/URL/PRIVATE-VARIANT
    An entry for other values of the headers that the first one varies by.
entries/URL/ENTRY.ID.body
    A body over 32 KiB, in blocks of 64 KiB. Before each is the CRC-32 of `ID:INDEX` and the block.
ID.part, entries/URL.ID.gone
    A file being written, and an invalidated URL. Sweeps, which are at most an hour apart, delete
    those that are left over.

A sweep locks mhs-cache-v1 itself, and renews the key's time of change to show that it is alive.
"""

import errno
import os
import re
import stat
import struct
import time
from contextlib import suppress
from functools import lru_cache, partial
from hashlib import blake2b
from zlib import crc32

from mhs.cache.stamps import stamp
from mhs.errors import ConfigError
from mhs.files import listing, new_token, write_all

VERSION = 1
# Nothing is ever deleted but what these match.
URL_FOLDER = re.compile(r"[0-9a-f]{32}(?P<invalidated>\.[0-9a-f]{12}\.gone)?").fullmatch
OWN_FILE = re.compile(
    r"(?P<entry>[0-9a-f]{32}(?:-[0-9a-f]{32})?)(?P<body>\.[0-9a-f]{12}\.body)?|[0-9a-f]{12}\.part"
).fullmatch

_VERSIONED = re.compile(r"mhs-cache-v([0-9]+)").fullmatch
_KEY_SIZE = 32
_MARK = struct.Struct("<8sd")  # the start of a URL's hash, and when it was invalidated
_MARKS = 256


class Folder:
    """Raises ConfigError if `path` holds a later format. Nothing is made until `prepare`."""

    def __init__(self, path: str) -> None:
        self._given = path
        try:
            self._parent = os.path.abspath(path)
            names = listing(self._parent)
        except (OSError, ValueError) as error:
            raise self._unusable(getattr(error, "strerror", error)) from None
        latest = max((int(match[1]) for match in map(_VERSIONED, names) if match), default=VERSION)
        if latest > VERSION:
            raise self._unusable(
                f"it has format version {latest}, and this mhs knows only version {VERSION}; "
                "upgrade mhs, or choose another folder"
            )
        self.root = f"{self._parent}/mhs-cache-v{VERSION}"
        self.entries = f"{self.root}/entries"
        self.key = os.urandom(_KEY_SIZE)

    def prepare(self) -> None:
        """Make it ready for use. Raises ConfigError, but not for a disk that is merely full."""
        try:
            self.make()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise self._unusable(error.strerror) from None

    def make(self) -> None:
        """Make whatever is missing."""
        os.makedirs(self._parent, 0o700, exist_ok=True)
        with suppress(FileExistsError):
            os.mkdir(self.root, 0o700)
        found = os.lstat(self.root)
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
            raise PermissionError(errno.EPERM, f"{self.root} is not a folder of this user's")
        os.chmod(self.root, 0o700)
        os.makedirs(self.entries, 0o700, exist_ok=True)
        self.agree_on_key()
        self.restore_tables()

    def restore_tables(self) -> None:
        """Only the cache's own user makes them. Root, clearing it, would make them unusable."""
        if not os.access(f"{self.root}/stamps", os.F_OK):
            stamp(self.root, create=True)
        write_file(f"{self.root}/invalidated", b"", os.O_CREAT)

    def read_key(self) -> bool:
        """Take the folder's key. False if it is missing or damaged."""
        try:
            with open(f"{self.root}/key", "rb") as file:
                data = file.read(2 * _KEY_SIZE)
        except FileNotFoundError:
            return False
        key = data[:_KEY_SIZE]
        if len(key) != _KEY_SIZE or data != _key_file(key):
            return False
        self.key = key
        return True

    def agree_on_key(self) -> None:
        """Take the folder's key, or else give it ours."""
        path = f"{self.root}/key"
        was_there = os.path.lexists(path)
        if self.read_key():
            return
        temporary = f"{self.root}/{new_token()}.part"
        try:
            write_file(temporary, _key_file(self.key))
            # Of processes that start together, only one can make the link.
            with suppress(FileExistsError):
                (os.replace if was_there else os.link)(temporary, path)
        finally:
            remove_file(temporary)
        self.read_key()

    def invalidate(self, url_hash: str) -> str | None:
        """Put a URL's entries out of reach. Returns the folder that is now to be deleted."""
        with suppress(OSError):
            descriptor = os.open(f"{self.root}/invalidated", os.O_WRONLY)
            try:
                tag, offset = _mark_of(url_hash)
                os.pwrite(descriptor, _MARK.pack(tag, time.time()), offset)
            finally:
                os.close(descriptor)
        path = f"{self.entries}/{url_hash}"
        gone = f"{path}.{new_token()}.gone"
        try:
            os.rename(path, gone)
        except FileNotFoundError:
            return None
        except OSError:  # a full disk may have no room for the new name
            for match in map(OWN_FILE, listing(path)):
                if match and match["entry"] and not match["body"]:
                    remove_file(f"{path}/{match[0]}")
            return None
        finally:
            stamp(self.root, url_hash)
        return gone

    def was_invalidated(self, url_hash: str, since: float) -> bool:
        """Whether a response that was asked for at `since` may show the page before a change."""
        tag, offset = _mark_of(url_hash)
        try:
            descriptor = os.open(f"{self.root}/invalidated", os.O_RDONLY)
            try:
                found, when = _MARK.unpack(os.pread(descriptor, _MARK.size, offset))
            finally:
                os.close(descriptor)
        except (OSError, struct.error):
            return False
        return bool(found == tag and since <= when <= time.time())

    def _unusable(self, reason: object) -> ConfigError:
        return ConfigError(f"can't use {self._given} for the cache: {reason}")


def keyed_hash(key: bytes, data: bytes) -> str:
    hasher = _hasher_with(key).copy()
    hasher.update(data)
    return hasher.hexdigest()


@lru_cache(maxsize=16)
def _hasher_with(key: bytes) -> blake2b:
    """To copy one is quicker than to make one."""
    return blake2b(key=key, digest_size=16)


def hash_of_url(key: bytes, url: str) -> str:
    return keyed_hash(key, b"url " + url.encode(errors="surrogatepass"))


def write_file(path: str, data: bytes, flags: int = os.O_CREAT | os.O_EXCL) -> None:
    descriptor = os.open(path, os.O_WRONLY | flags, 0o600)
    try:
        write_all(partial(os.write, descriptor), data)
    finally:
        os.close(descriptor)


def remove_file(path: str) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        os.unlink(path)


def remove_url_folder(path: str) -> None:
    for name in filter(OWN_FILE, listing(path)):
        remove_file(f"{path}/{name}")
    with suppress(OSError):  # it has a new entry, or someone else's file
        os.rmdir(path)


def _key_file(key: bytes) -> bytes:
    return key + crc32(key).to_bytes(4, "little")


def _mark_of(url_hash: str) -> tuple[bytes, int]:
    digest = bytes.fromhex(url_hash)
    return digest[:8], digest[-1] % _MARKS * _MARK.size
