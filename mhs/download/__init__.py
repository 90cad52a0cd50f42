"""The one way to put a body into a file, for the clients' `download` and for the commands.

download     a file from one URL or from mirrors, whole or in ranges. It uses the next eight.
mirrors      which mirrors can still add to it
running      the requests that are under way, and the part of the file that each may write
pieces       which mirror is asked for which range
version      which responses belong to the same version of a file
compression  how a compressed response relates to the file that the server has
partial      the file while it is incomplete, and its record on disk
digests      its checksums, made while it grows
space        whether it fits on the disk
destination  the caller's path or open file
sink         writing to an open file as the data comes

Nothing here knows a client. Whoever owns a download makes its requests.
"""

import os
from typing import IO

from mhs.request import Options, why_not_the_page
from mhs.result import Result

Destination = str | os.PathLike[str] | IO[bytes]

MOST_SPLIT = 64  # requests at once for one file
WORTH_KEEPING = 64 << 10  # bytes, from which a request for the rest of a file pays


def fail_unless_page(result: Result, options: Options) -> None:
    """Make a failure of a success such as 202, whose body must not be kept as the page."""
    if result.ok and (why := why_not_the_page(result.head, options)):
        result.error, result.message = "http_status", why


def may_continue(options: Options) -> bool:
    """Whether such a request is for a whole file, of which a part can be asked for instead."""
    for name, _ in options.given.get("headers", ()):
        if name.lower() == "range":
            return False
    return options.effective_method == "GET"
