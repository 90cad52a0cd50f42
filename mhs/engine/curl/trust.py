"""Which certificates libcurl trusts. The pycurl wheel ignores the environment's say in that."""

import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from mhs.config import EngineSettings

_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_HASHED_NAME = "[0-9a-f]" * 8 + ".[0-9]*"  # the files of a folder that OpenSSL looks at
_PEM = re.compile(rb"-----BEGIN [A-Z ]*CERTIFICATE-----[^-]+-----END [A-Z ]*CERTIFICATE-----")
_OWN_DESCRIPTORS = "/proc/self/fd"


class Trusted(NamedTuple):
    bundle: str | None
    folders: str | None = None


def trusted_certificates(settings: EngineSettings) -> Trusted:
    if settings.ca_file:
        return Trusted(settings.ca_file)
    bundle = os.getenv("SSL_CERT_FILE") or os.getenv("CURL_CA_BUNDLE")
    bundle = bundle or next(filter(os.path.isfile, _BUNDLES), None)
    folders = os.getenv("SSL_CERT_DIR") or None
    if not (folders and hasattr(os, "memfd_create") and os.path.isdir(_OWN_DESCRIPTORS)):
        return Trusted(bundle, folders)
    # Given a folder, libcurl parses the bundle anew for every connection. So make one of both.
    files = [Path(bundle)] if bundle else []
    for folder in filter(None, folders.split(os.pathsep)):
        files += Path(folder).glob(_HASHED_NAME)
    certificates: set[bytes] = set()
    for file in files:
        with suppress(OSError):  # as OpenSSL passes over a dangling link
            certificates.update(_PEM.findall(file.read_bytes()))
    return Trusted(_file_in_memory(b"\n".join(sorted(certificates))))


@cache
def _file_in_memory(content: bytes) -> str:
    """Its path. It lasts as long as the process."""
    descriptor = os.memfd_create("certificates")
    with open(descriptor, "wb", closefd=False) as file:
        file.write(content)
    return f"{_OWN_DESCRIPTORS}/{descriptor}"
