"""Start on demand: a WSGI application, and mhs-launcher. See docs/operation.md."""

from collections.abc import Sequence

from mhs.cli.startup import exit_on_interrupt

__all__ = ["main", "make_application"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mhs_frontends.launcher.application import make_application
else:

    def __getattr__(name):
        # Imported on first use, so that `main` has taken over Ctrl-C before anything slow.
        if name != "make_application":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from mhs_frontends.launcher.application import make_application

        return make_application


@exit_on_interrupt()
def main(argv: Sequence[str] | None = None) -> int:
    from mhs_frontends.launcher import serve

    return serve.main(argv)
