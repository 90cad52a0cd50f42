"""A certificate authority for one test run."""

import ssl
from pathlib import Path

import trustme

LOOPBACK_NAMES = ("localhost", "::1", *(f"127.0.0.{n}" for n in range(1, 10)))


class Authority:
    """Paths as strings: `ca_file`, `server_cert`, `server_key`, `client_cert`, `client_key`."""

    def __init__(self, folder):
        self._folder = Path(folder)
        self._ca = trustme.CA()
        server = self._ca.issue_cert(*LOOPBACK_NAMES)
        client = self._ca.issue_cert("client.test")
        self.ca_file = self._write("ca.pem", self._ca.cert_pem)
        self.server_cert = self._write("server.pem", server.cert_chain_pems[0])
        self.server_key = self._write("server.key", server.private_key_pem)
        self.client_cert = self._write("client.pem", client.cert_chain_pems[0])
        self.client_key = self._write("client.key", client.private_key_pem)

    def _write(self, name, blob):
        blob.write_to_path(self._folder / name)
        return str(self._folder / name)

    def server_context(self, names=LOOPBACK_NAMES, *, demand_client_cert=False):
        """What `Origin(tls=...)` takes."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._ca.issue_cert(*names).configure_cert(context)
        if demand_client_cert:
            self._ca.configure_trust(context)
            context.verify_mode = ssl.CERT_REQUIRED
        return context
