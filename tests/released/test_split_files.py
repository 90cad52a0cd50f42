"""A file of which a release has left several ranges is continued."""

import re
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.released.split_files import BODY, URL, download_command, fetch_command, saved_ranges
from tests.support.helpers import PATIENCE
from tests.support.routes import serve_file


@pytest.mark.parametrize("split", [1, 2])
@pytest.mark.parametrize("way", ["fetch", "download"])
def test_only_the_gaps_are_fetched(origin, tmp_path, way, split):
    with tarfile.open(Path(__file__).with_name("split-files-v1.1.tar.gz")) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path)
    folder = tmp_path / way
    (_, first_end), *_, (_, last_end) = saved_ranges(folder)
    origin.route(URL, lambda exchange: serve_file(exchange, BODY))
    fetches = fetch_command(origin, folder, f"--split={split}")
    arguments = fetches if way == "fetch" else download_command(origin, folder, split)
    subprocess.run(arguments, check=True, timeout=4 * PATIENCE)
    (file,) = folder.rglob("large.bin")
    assert file.read_bytes() == BODY and not list(folder.glob(".*"))
    starts = {int(re.match(r"bytes=(\d+)", x.headers["range"])[1]) for x in origin.requests}
    assert min(starts) == first_end and last_end - 1 in starts
