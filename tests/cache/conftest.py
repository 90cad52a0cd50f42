import pytest

from tests.cache.rig import Rig


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def open_rig(folder):
    rigs = []

    def open_one(**options):
        rigs.append(Rig(folder, **options))
        return rigs[-1]

    yield open_one
    for rig in rigs:
        rig.cache.close()


@pytest.fixture
def rig(open_rig):
    return open_rig()
