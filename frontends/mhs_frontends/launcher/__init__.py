"""Start on demand: a WSGI application, and mhs-launcher. See docs/operation.md."""

from mhs_frontends.launcher.application import make_application
from mhs_frontends.launcher.serve import main

__all__ = ["main", "make_application"]
