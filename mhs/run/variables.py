"""The environment variables that send programs to the proxy, and make them trust its authority."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from mhs.config import EngineSettings
from mhs.engine.curl.trust import trusted_certificates

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1", "0.0.0.0")

_PROXY = (
    "http_proxy",
    "https_proxy",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "npm_config_proxy",
    "npm_config_https_proxy",
)
_NO_PROXY = ("no_proxy", "NO_PROXY", "npm_config_noproxy")
_WAYS_AROUND = ("all_proxy", "pip_proxy")
_BUNDLE = (
    "SSL_CERT_FILE",  # OpenSSL, and so Python and httpx; uv; Go
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "npm_config_cafile",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "DENO_CERT",
    "HTTPLIB2_CA_CERTS",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
)


def with_variables(changes: Mapping[str, str]) -> dict[str, str]:
    """This process's, changed. Programs differ in which case wins, so no other spelling stays."""
    dropped = {*map(str.lower, changes), *_WAYS_AROUND}
    kept = {name: value for name, value in os.environ.items() if name.lower() not in dropped}
    return {**kept, **changes}


def proxy_variables(url: str, direct: Iterable[str]) -> dict[str, str]:
    names = dict.fromkeys(_PROXY, url) | dict.fromkeys(_NO_PROXY, ",".join(direct))
    return names | {"NODE_USE_ENV_PROXY": "1"}


def users_certificates(settings: EngineSettings) -> bytes:
    """All that the user's programs would trust without mhs. The config's `ca_file` overrules."""
    paths = [trusted_certificates(settings).bundle]
    if not settings.ca_file:
        paths += map(os.getenv, _BUNDLE)
    contents: dict[bytes, None] = {}
    for path in filter(None, paths):
        with suppress(OSError):
            contents[Path(path).read_bytes()] = None
    return b"\n".join(each for each in contents if b"-----BEGIN" in each)


def trust_variables(folder: str, certificates: bytes) -> dict[str, str]:
    """The files that they name are made in `folder`."""
    os.chmod(folder, 0o711)  # a command that root starts may change to another user
    bundle, wgetrc = Path(folder, "bundle.pem"), Path(folder, "wgetrc")
    bundle.write_bytes(certificates)
    bundle.chmod(0o644)
    # wget has no variable for this, and reads one file of the user's, which may hold passwords.
    own = b""
    with suppress(OSError):
        own = Path(os.getenv("WGETRC") or os.path.expanduser("~/.wgetrc")).read_bytes()
    wgetrc.touch(0o600 if own else 0o644)
    wgetrc.write_bytes(own + b"\nca_certificate = %b\n" % bytes(bundle))
    return dict.fromkeys(_BUNDLE, str(bundle)) | {"WGETRC": str(wgetrc)}
