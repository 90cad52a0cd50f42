"""The validators in a manifest's line, with which a later run asks whether a body has changed."""

import re

from mhs.bulk.record import Record
from mhs.download.compression import UNCOMPRESSED, without_coding
from mhs.http import heads
from mhs.request import Options

_VALUE = rb":[ \t]*([!-~\x80-\xff][ -~\x80-\xff]{0,500})\r?\n"
_find_etag = re.compile(rb"\netag" + _VALUE, re.IGNORECASE).search
_find_modified = re.compile(rb"\nlast-modified" + _VALUE, re.IGNORECASE).search
_find_date = re.compile(rb"\ndate" + _VALUE, re.IGNORECASE).search


def note_validators(head: bytes, record: Record) -> None:
    if etag := _find_etag(head):
        record.etag = etag[1].rstrip().decode("latin-1")
        if heads.is_encoded(head):
            record.etag_encoding = b", ".join(heads.encodings(head)).decode() or None
    if modified := _find_modified(head):
        # A file that was changed in the very second of the response may change again within it.
        date = _find_date(head)
        if not date or date[1] != modified[1]:
            record.last_modified = modified[1].rstrip().decode("latin-1")


def conditions(record: Record) -> Options:
    """The options that ask for the body only if it differs from the record's."""
    etag, headers = record.etag, None
    if etag and not record.etag_encoding:
        headers = UNCOMPRESSED.headers  # a server may have another ETag for each coding
    elif etag and (plain := without_coding(etag)) != etag:
        etag = f"{plain}, {etag}"  # Apache adds the coding's name, but compares without it
    return Options(etag=etag, modified_since=record.last_modified, headers=headers)


def without_validators(record: Record) -> Record:
    return record.replace(etag=None, etag_encoding=None, last_modified=None)
