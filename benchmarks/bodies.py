"""What the slow origin serves. A body follows from its number, so a client can check every byte."""

import gzip
import hashlib
import random
from functools import cache

import brotli

BLOCK = 1 << 20


def _digest(number):
    return hashlib.blake2b(b"%d" % number).digest()


def small(number):
    """1 KB."""
    return _digest(number) * 16


def varied(number):
    """64 bytes to 4 KB, but 256 KB for one number in 997 and 2 MB for one in 19,997."""
    if number % 19_997 == 0:
        return _digest(number) * 32_768
    return _digest(number) * (1 + number % 64 if number % 997 else 4096)


@cache
def _noise():
    return random.Random(0).randbytes(BLOCK - 8)


def block(number):
    """One numbered part of a large body."""
    return number.to_bytes(8, "big") + _noise()


def repeated(size):
    """What the tiny chunks and the bombs hold."""
    return (_digest(0) * (size // 64 + 1))[:size]


@cache
def in_tiny_chunks(size):
    wire = bytearray(b"1\r\n.\r\n" * size)
    wire[3::6] = repeated(size)
    return bytes(wire) + b"0\r\n\r\n"


@cache
def brotli_bomb(blocks):
    """Its decoder needs a window of 16 MB."""
    return brotli.compress(repeated(blocks * BLOCK), quality=4, lgwin=24)


@cache
def gzip_bomb(blocks):
    return gzip.compress(repeated(blocks * BLOCK))
