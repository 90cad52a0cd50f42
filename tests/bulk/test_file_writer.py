import errno
from contextlib import closing

import psutil
import pytest

from mhs.bulk.storage.file_writer import FileWriter
from tests.support.helpers import wait_for


@pytest.mark.parametrize("killed", [False, True])
def test_every_file_is_written_or_reported_even_if_the_process_dies(tmp_path, killed):
    (tmp_path / "3").mkdir()
    before = set(psutil.Process().children())
    done = []
    with closing(FileWriter(str(tmp_path), str(tmp_path / "draft"))) as writer:
        for number in range(400):
            writer.add(str(number), b"%d" % number * 1000, number)
            if number == 199:
                done += writer.finished()
                (process,) = set(psutil.Process().children()) - before
                if killed:
                    process.kill()
        wait_for(lambda: done.extend(writer.finished()) or not len(writer))
    assert done == [(number, errno.EISDIR * (number == 3)) for number in range(400)]
    assert all((tmp_path / str(n)).read_bytes() == b"%d" % n * 1000 for n in range(4, 400))
    assert not process.is_running()
