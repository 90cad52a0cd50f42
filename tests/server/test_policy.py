import pytest
from hypothesis import given
from hypothesis import strategies as st

from mhs.config import SchedulerSettings
from mhs.server.supervisor.policy import Load, fork_reason, least_busy, restart_delay, to_retire

SETTINGS = SchedulerSettings(instance_min=1, instance_max=3, load=10, retire_after=30)
MOST = 5
IDLE = Load(idle_for=30)


@pytest.mark.parametrize(
    ("loads", "chosen"),
    [
        ([Load(pages=3), Load(pages=2), Load(pages=4)], 1),
        ([Load(expected=2), Load(pages=1)], 1),
        ([Load(connections=2), Load(connections=1)], 1),
        ([Load(suspect=True), Load(pages=1000)], 1),
        ([Load(connections=MOST), Load(pages=1000)], 1),
        ([Load(), Load()], 0),
    ],
)
def test_least_busy(loads, chosen):
    assert least_busy(loads, MOST) == chosen


@pytest.mark.parametrize(
    ("loads", "starting", "reason"),
    [
        ([], 0, "0 running, and instance_min is 1"),
        ([], 1, None),
        ([Load(pages=9)], 0, None),
        ([Load(pages=10)], 0, "the least busy has 10 pages, and load is 10"),
        ([Load(pages=10)], 1, None),
        ([Load(pages=99), Load(pages=9)], 0, None),
        ([Load(pages=99)] * 3, 0, None),
        ([Load(connections=MOST)], 0, "every instance has reached max_connections (5)"),
    ],
)
def test_fork_reason(loads, starting, reason):
    assert fork_reason(loads, starting, SETTINGS, MOST) == reason


@pytest.mark.parametrize(
    ("loads", "chosen"),
    [
        ([IDLE], None),
        ([IDLE, IDLE], 1),
        ([IDLE, Load(connections=1)], 0),
        ([Load(idle_for=29.9), Load(connections=1)], None),
        ([Load(idle_for=30, expected=1), Load(connections=1)], None),
        ([IDLE, Load(pages=10, connections=1)], None),
        ([IDLE, Load(connections=1, suspect=True)], None),
    ],
)
def test_to_retire(loads, chosen):
    assert to_retire(loads, SETTINGS, MOST) == chosen


_LOAD = st.builds(
    Load, st.integers(0, 20), st.integers(0, MOST), st.integers(0, 1), st.sampled_from([0, 30])
)


@given(st.lists(_LOAD, max_size=3))
def test_retiring_never_causes_a_fork(loads):
    index = to_retire(loads, SETTINGS, MOST)
    if index is not None:
        assert loads.pop(index).connections == 0
        assert fork_reason(loads, 0, SETTINGS, MOST) is None


def test_the_restart_delay_grows_to_a_bound():
    assert [restart_delay(n) for n in (1, 2, 3, 4, 9, 10**6)] == [0, 0.1, 0.2, 0.4, 10, 10]
