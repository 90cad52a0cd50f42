"""The process's supply of file descriptors."""

import contextlib
import os
import resource


def raise_descriptor_limit() -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return 65536
    # macOS refuses what its hard limit seems to allow, so there are smaller tries.
    for wanted in (65536, 24576, 10240):
        wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if wanted > soft:
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                return wanted
    return soft


def lacks_descriptors() -> bool:
    """Whether the process is so short of descriptors that a lookup or TLS could fail for it."""
    opened: list[int] = []
    try:
        for _ in range(2):
            opened += os.pipe()
    except OSError:
        return True
    finally:
        for fd in opened:
            os.close(fd)
    return False
