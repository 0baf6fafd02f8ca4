import threading
from contextlib import closing

import pytest

from devtools.command import wait_for
from framework.training.writer import Writer


@pytest.mark.parametrize("ending", ["a full burst", "other work", "a drain", "time"])
def test_work_in_a_burst_waits_until(monkeypatch, ending):
    if ending != "time":
        monkeypatch.setattr("framework.training.writer._LONGEST_WAIT_FOR_BURST", 3600)
    done = threading.Event()
    with closing(Writer()) as writer:
        writer.submit(done.set, in_burst=True)
        assert ending == "time" or not done.wait(0.05)
        for _ in range(9 if ending == "a full burst" else 0):
            writer.submit(list, in_burst=True)
        if ending == "other work":
            writer.submit(list)
        if ending == "a drain":
            writer.drain()
        wait_for(done.is_set)


def test_an_idle_writer_leaves_no_thread():
    before = set(threading.enumerate())
    Writer().close()
    assert set(threading.enumerate()) <= before
