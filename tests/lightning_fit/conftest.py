import pytest

from devtools.stored import local


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def stored(tmp_path):
    """Gives the run of a name, as a Store."""
    return lambda name="run": local(tmp_path / "runs" / name)
