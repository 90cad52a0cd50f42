"""Finding the outside programs, and naming the machine and the versions behind the figures."""

import os
import platform
import re
import shutil
import subprocess
import sys
from functools import cache
from importlib import metadata
from pathlib import Path

from benchmarks.report import BenchmarkError

_CONDA_CURL = Path(sys.prefix) / "conda/bin/curl"
_OLDEST_CURL = (8, 16)  # the first with --out-null
_DEBIAN_PACKAGES = {"aria2c": "aria2", "ip": "iproute2", "unshare": "util-linux"}


@cache
def find(name):
    """The path of a program, or an error that says how to get it."""
    if name == "curl":
        path = shutil.which(_CONDA_CURL) or shutil.which("curl")
        if not path or tuple(map(int, _version(path).split(".")[:2])) < _OLDEST_CURL:
            raise BenchmarkError(
                "curl 8.16 or later is needed: put one on PATH, or install micromamba, "
                "with which benchmarks/run gets one from conda-forge"
            )
        return path
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin:/usr/local/sbin")
    if not path and name == "py-spy":
        raise BenchmarkError("py-spy is not on PATH; pip install py-spy")
    if not path:
        package = _DEBIAN_PACKAGES.get(name, name)
        raise BenchmarkError(f"{name} is not installed; on Debian: apt install {package}")
    return path


def version(name):
    """`name` and the version of the program of that name."""
    return f"{name} {_version(find(name))}"


def package_version(name):
    return f"{name} {metadata.version(name)}"


def _version(path):
    flag = "-v" if Path(path).name == "nginx" else "--version"
    done = subprocess.run([path, flag], capture_output=True, text=True)
    match = re.search(r"\d+\.\d+\.\d+", done.stdout + done.stderr)
    return match[0] if match else "0.0.0"


def machine():
    import pycurl

    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    kernel = re.match(r"[\d.]*", platform.release())[0]
    return (
        f"{len(os.sched_getaffinity(0))} CPUs ({model[1] if model else platform.machine()}), "
        f"Linux {kernel}, Python {platform.python_version()}, "
        f"{package_version('multihttpserver')}, {package_version('pycurl')} "
        f"with libcurl {pycurl.version_info()[1]}."
    )
