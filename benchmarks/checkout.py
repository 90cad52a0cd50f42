"""Running the mhs of a given checkout, whichever one is installed."""

import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.report import BenchmarkError


class Checkout(NamedTuple):
    root: Path

    def environment(self):
        return os.environ | {"PYTHONPATH": f"{self.root}:{self.root / 'frontends'}"}

    def command(self, name):
        """What the console script `name` would do, if this checkout were installed."""
        setup = self.root / "setup.py"
        entry = re.search(rf"\"{name} *= *([\w.]+):(\w+)\"", setup.read_text())
        if not entry:
            raise BenchmarkError(f"{setup} declares no command {name}")
        code = f"import sys; from {entry[1]} import {entry[2]} as main; sys.exit(main())"
        return [sys.executable, "-P", "-c", code]  # -P: not the mhs of the working directory


THIS = Checkout(Path(__file__).resolve().parent.parent)
