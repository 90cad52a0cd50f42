"""A private network with only loopback, in which the system's name server is the model's.

So no contender needs a setting for DNS, and no query can leave the machine.
"""

import os
import subprocess

from benchmarks import tools
from benchmarks.report import BenchmarkError
from benchmarks.wide.model import NAME_SERVER

# nscd and the other sources of nsswitch would take a lookup outside, through a Unix socket.
_SET_UP = """
set -e
"$1" link set lo up
mount --bind "$2/resolv.conf" /etc/resolv.conf
if [ -e /etc/nsswitch.conf ]; then mount --bind "$2/nsswitch.conf" /etc/nsswitch.conf; fi
if [ -d /var/run/nscd ]; then mount -t tmpfs none /var/run/nscd; fi
shift 2
exec "$@"
"""


def private_network(work):
    """What to put before a command. All the processes that the command starts end with it."""
    (work / "resolv.conf").write_text(f"nameserver {NAME_SERVER}\n")
    (work / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files dns\n")
    prefix = [tools.find("unshare"), "--net", "--mount", "--pid", "--mount-proc", "--kill-child"]
    if os.geteuid():
        prefix.append("--map-root-user")
    prefix += ["sh", "-c", _SET_UP, "sh", tools.find("ip"), work]
    trial = subprocess.run([*prefix, "true"], capture_output=True, text=True)
    if trial.returncode:
        raise BenchmarkError(
            f"can't make a private network, which needs root or user namespaces: {trial.stderr}"
        )
    return prefix
