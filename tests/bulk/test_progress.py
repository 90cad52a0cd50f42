"""The figures of the progress display, under a clock of the test's own."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from mhs.bulk.model import Running
from mhs.bulk.stats import RunStats
from mhs.cli import progress

MB = 10**6


@pytest.fixture
def view(monkeypatch, capsys):
    clock = [0.0]
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setenv("COLUMNS", "120")
    stats = RunStats()
    stats.started, stats.list_ended = 0.0, True

    def after_a_second(*running):
        clock[0] += 1
        display.show(list(running))
        capsys.readouterr()
        display._live.console.print(display._picture(list(running)))
        return capsys.readouterr().err

    with closing(progress.Display(stats, [])) as display:
        yield stats, after_a_second


def test_the_bytes_of_an_earlier_run_are_no_speed(view):
    stats, after_a_second = view
    stats.listed = 1
    after_a_second()
    assert "1.0 MB/s  0:49 left" in after_a_second(Running("u", 51 * MB, 100 * MB, 50 * MB))
    assert "1.0 MB/s  0:48 left" in after_a_second(Running("u", 52 * MB, 100 * MB, 50 * MB))


def test_the_time_left_covers_a_large_file_among_small_ones(view):
    stats, after_a_second = view
    stats.listed = 101
    after_a_second()
    stats.received = 100
    assert "1:39 left" in after_a_second(Running("u", MB, 100 * MB))
