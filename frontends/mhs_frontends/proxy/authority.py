"""The local certificate authority, which vouches for every host whose HTTPS is intercepted."""

import fcntl
import ipaddress
import os
import ssl
import tempfile
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from functools import cached_property
from pathlib import Path

from cachetools import TTLCache
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

_AUTHORITY_LIFE = timedelta(days=3650)
_HOST_LIFE = timedelta(days=30)
_CLOCK_SKEW = timedelta(days=1)  # that a client on another machine may have
_KEPT_CONTEXTS = 256
_PEM = serialization.Encoding.PEM


class UnusableAuthority(Exception):
    """The files in ca_dir can't be used. The message says why."""


class LocalAuthority:
    """Without arguments it is a new one, which lives in memory alone."""

    def __init__(self, stored: tuple[ec.EllipticCurvePrivateKey, x509.Certificate] | None = None):
        self._key, self._certificate = stored or _new_authority()
        self._contexts: TTLCache[str, ssl.SSLContext]
        self._contexts = TTLCache(_KEPT_CONTEXTS, _HOST_LIFE.total_seconds() / 2)

    @classmethod
    def in_folder(cls, folder: str) -> "LocalAuthority":
        """The one that is stored there, which is made if need be. Raises UnusableAuthority."""
        try:
            os.makedirs(folder, exist_ok=True)
            lock = os.open(folder, os.O_RDONLY)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX)  # another server may be making it too
                return cls._load_or_make(Path(folder, "ca.key"), Path(folder, "ca.pem"))
            finally:
                os.close(lock)
        except OSError as error:
            raise UnusableAuthority(f"{error.filename or folder}: {error.strerror}") from None

    @classmethod
    def _load_or_make(cls, key_file: Path, certificate_file: Path) -> "LocalAuthority":
        anew = f"remove {key_file} and {certificate_file.name} to get a new authority"
        if not key_file.exists() and not certificate_file.exists():
            key, certificate = _new_authority()
            _write(key_file, _key_pem(key), 0o600)
            _write(certificate_file, certificate.public_bytes(_PEM), 0o644)
            return cls((key, certificate))
        if not (key_file.exists() and certificate_file.exists()):
            raise UnusableAuthority(f"one of its two files is missing; {anew}")
        if key_file.stat().st_mode & 0o077:
            raise UnusableAuthority(f"others have access to its key; run chmod 600 {key_file}")
        try:
            loaded = serialization.load_pem_private_key(key_file.read_bytes(), None)
            certificate = x509.load_pem_x509_certificate(certificate_file.read_bytes())
        except (ValueError, TypeError):
            raise UnusableAuthority(f"its files are damaged; {anew}") from None
        is_pair = loaded.public_key() == certificate.public_key()
        if not (is_pair and isinstance(loaded, ec.EllipticCurvePrivateKey)):
            raise UnusableAuthority(f"its files are not a pair that mhs has made; {anew}")
        if certificate.not_valid_after_utc < datetime.now(timezone.utc):
            raise UnusableAuthority(f"its certificate has expired; {anew}")
        return cls((loaded, certificate))

    @property
    def certificate_pem(self) -> bytes:
        """What clients must trust."""
        return self._certificate.public_bytes(_PEM)

    def context_for(self, host: str) -> ssl.SSLContext:
        """A server's context with a certificate for this name or address."""
        context = self._contexts.get(host)
        if context is None:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.set_alpn_protocols(["http/1.1"])
            # The ssl module reads keys only from files. This one is its owner's alone.
            with tempfile.NamedTemporaryFile(buffering=0) as file:
                file.write(_key_pem(self._host_key) + self._issue(host).public_bytes(_PEM))
                context.load_cert_chain(file.name)
            self._contexts[host] = context
        return context

    @cached_property
    def _host_key(self) -> ec.EllipticCurvePrivateKey:
        return ec.generate_private_key(ec.SECP256R1())

    def _issue(self, host: str) -> x509.Certificate:
        try:
            name: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
        except ValueError:
            name = x509.DNSName(host)
        # Through a proxy, npm checks the certificate of any address against "localhost".
        also = [x509.DNSName("localhost")] if isinstance(name, x509.IPAddress) else []
        extensions = [
            x509.SubjectAlternativeName([name, *also]),
            x509.ExtendedKeyUsage([x509.OID_SERVER_AUTH]),
        ]
        # Clients go by the alternative name. This one may have only 64 characters.
        subject = _name(host[-64:])
        return _sign(subject, self._host_key, self._certificate.subject, self._key, extensions)


def _new_authority() -> tuple[ec.EllipticCurvePrivateKey, x509.Certificate]:
    key = ec.generate_private_key(ec.SECP256R1())
    name = _name(f"mhs proxy {os.urandom(4).hex()}")  # a client may trust several
    return key, _sign(name, key, name, key)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


def _sign(
    subject: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    issuer: x509.Name,
    issuer_key: ec.EllipticCurvePrivateKey,
    extensions: Sequence[x509.ExtensionType] = (),
) -> x509.Certificate:
    """With all that strict verifiers demand, such as Python's from 3.13 on."""
    is_authority, now = key is issuer_key, datetime.now(timezone.utc)
    usage = x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        encipher_only=False,
        decipher_only=False,
    )
    builder = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + (_AUTHORITY_LIFE if is_authority else _HOST_LIFE))
        .add_extension(x509.BasicConstraints(is_authority, 0 if is_authority else None), True)
        .add_extension(usage, critical=True)
    )
    own_identifier = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
    issuers_identifier = x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key())
    for extension in (own_identifier, issuers_identifier, *extensions):
        builder = builder.add_extension(extension, critical=False)
    return builder.sign(issuer_key, hashes.SHA256())


def _key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def _write(path: Path, content: bytes, mode: int) -> None:
    """Whole or not at all, and with its mode from the first moment."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=".ca-")
    with open(descriptor, "wb") as file:
        file.write(content)
        os.fchmod(descriptor, mode)
    os.replace(temporary, path)
