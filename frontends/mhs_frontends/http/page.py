"""The status page: its files as one document that may load nothing else."""

import base64
import hashlib
from importlib.resources import files


def _read(name: str) -> str:
    return (files(__package__) / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


_SCRIPTS = "status_dom.js", "status_tables.js", "status_summary.js", "status_chart.js", "status.js"
_STYLE, _SCRIPT = _read("status.css"), "\n".join(map(_read, _SCRIPTS))
_POLICY = (
    f"default-src 'none'; style-src {_hash(_STYLE)}; script-src {_hash(_SCRIPT)}; img-src data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)

HTML = (
    _read("status.html")
    .replace("<style></style>", f"<style>{_STYLE}</style>")
    .replace("<script></script>", f"<script>{_SCRIPT}</script>")
    .encode()
)
HEADERS = [("Content-Security-Policy", _POLICY), ("Referrer-Policy", "no-referrer")]
