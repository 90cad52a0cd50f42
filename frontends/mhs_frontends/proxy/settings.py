"""The [frontend:proxy] section."""

from dataclasses import dataclass

from mhs.settings import boolean, own_folder, port, port_range, positive, seconds, setting, words


def _ports(value: str) -> tuple[range, ...]:
    try:
        return (
            (range(1, 65536),) if value.lower() == "any" else tuple(map(port_range, words(value)))
        )
    except ValueError:
        raise ValueError("expected any, or ports and ranges such as 443, 8000-8999") from None


@dataclass(frozen=True)
class ProxySettings:
    port: int = setting("2003", port, "The port that all instances share.")
    connect_ports: tuple[range, ...] = setting("443", _ports, "Where CONNECT may lead.")
    intercept: bool = setting("no", boolean, "Open HTTPS with a local certificate authority.")
    ca_dir: str = setting(
        "", own_folder, "The authority's folder. Empty: ~/.local/share/mhs/authority."
    )
    keep_alive: float = setting(
        "30", positive(seconds), "How long a connection may wait for its next request."
    )
    connection_life: float = setting(
        "60", positive(seconds), "A connection older than this closes after its next reply."
    )
    request_timeout: float = setting(
        "60", positive(seconds), "The longest that a client may take for a head, or 1 KiB of body."
    )
