"""How a body is kept. A format is one file here, with a subclass of `base.Format`, and a row below.

It is imported only when it is chosen.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mhs.bulk.formats.base import Format

# By the value of --format, which is also the name of the module.
FORMATS = {
    "files": "FileFormat",
    "offline": "OfflineFormat",
    "markdown": "MarkdownFormat",
    "jsonl": "JsonLinesFormat",
    "warc": "WarcFormat",
    "webdataset": "WebDatasetFormat",
}


def format_class(name: str) -> "type[Format]":
    """Raises ConfigError if the format needs a library that is missing."""
    found: type[Format] = getattr(import_module(f"{__name__}.{name}"), FORMATS[name])
    return found
