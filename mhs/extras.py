"""Telling a user how to add a missing library to the environment that mhs runs in."""

import os
import shlex
import sys
from importlib.util import find_spec


def install_command(*requirements: str) -> str:
    """With pipx and uv, a plain `pip install` would put them into another environment."""
    packages = " ".join(f'"{each}"' if set(each) & set("<>[") else each for each in requirements)
    if os.path.exists(f"{sys.prefix}/pipx_metadata.json"):
        return f"pipx inject {shlex.quote(os.path.basename(sys.prefix))} {packages}"
    python = shlex.quote(sys.executable)
    if find_spec("pip"):
        return f"{python} -m pip install {packages}"
    return f"uv pip install --python {python} {packages}"
