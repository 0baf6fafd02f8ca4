"""The engine, against a real S3 server."""

import mmap
import os
import shutil
import threading

import pytest

from devtools import stored
from devtools.command import wait_for
from framework import StorageError, TakenOverError
from framework.storage import Storage
from framework.storage.sync.folder import Folder, Patterns
from framework.storage.sync.mirror import Mirror
from framework.testing import FaultyStorage


def write(path, content=b"x"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


@pytest.fixture
def mirror(source, s3, server):
    """Starts a mirror. `rule` sees each storage operation."""
    started = []

    def start(watch=True, every_seconds=None, rule=lambda operation: operation.perform(), patterns=(), **more):
        destination = FaultyStorage(s3.url, rule, server.options).root
        started.append(Mirror(Folder(source, Patterns(*patterns)), destination, **more))
        write(source / "first")
        started[-1].start(watch, every_seconds)
        return started[-1]

    yield start
    for each in started:
        each._stop()


def test_events_alone_bring_new_files_up(mirror, source, s3, tmp_path):
    running = mirror()
    wait_for(lambda: s3.get("first"))
    files = {"a/b/c/late.txt": b"late", "empty": b"", "m[1].pt": b"1", "m1.pt": b"2", "a *star*.txt": b"3", "été": b"4"}
    for name, content in files.items():
        write(source / name, content)
    write(tmp_path / "staged", b"renamed")
    (tmp_path / "staged").rename(source / "renamed")
    write(tmp_path / "tree/deep/file", b"moved")
    (tmp_path / "tree").rename(source / "tree")
    expected = files | {"first": b"x", "renamed": b"renamed", "tree/deep/file": b"moved"}
    wait_for(lambda: stored.everything(s3) == expected)
    running.drain()
    assert all((source / name).read_bytes() == content for name, content in expected.items())


def test_scans_catch_what_events_miss(mirror, source, s3, monkeypatch):
    monkeypatch.setattr("framework.storage.sync.events.Events.on_any_event", lambda *_: None)
    mirror(every_seconds=0.1)
    with (source / "open.log").open("ab", buffering=0) as log:
        for lines in (1, 2):
            log.write(b"line\n")
            wait_for(lambda lines=lines: s3.get("open.log") == b"line\n" * lines)


def test_a_folder_that_is_replaced_is_watched_again(mirror, source, s3):
    mirror()
    wait_for(lambda: s3.get("first"))
    shutil.rmtree(source)
    write(source / "second")
    wait_for(lambda: s3.get("second"))
    write(source / "third")
    assert wait_for(lambda: s3.get("third")) == s3.get("first") == b"x"


def test_quick_rewrites_are_merged_and_the_last_wins(mirror, source, s3, monkeypatch):
    monkeypatch.setattr("framework.storage.sync.mirror._MERGE_SECONDS", 2)
    running = mirror()
    wait_for(lambda: s3.get("first"))
    for number in range(4):
        write(source / "state", b"%d" % number)
    wait_for(lambda: s3.get("state") == b"3")
    running.drain()
    assert running.uploader.uploads == 2


def test_the_final_pass_sees_a_change_that_stat_does_not(mirror, source, s3):
    write(source / "mapped", b"aaaa")
    with (source / "mapped").open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[:] = b"bbbb"
        running = mirror()
        wait_for(lambda: s3.get("mapped") == b"bbbb")
        memory[:] = b"cccc"  # the page is already dirty, so no time changes
        running.drain()
    assert s3.get("mapped") == b"cccc"


@pytest.mark.parametrize("size", [17 * 2**20, 100])
def test_a_file_that_changes_during_its_upload_is_sent_again(mirror, source, s3, size):
    versions = [os.urandom(size), os.urandom(size)]

    def rewrite_once(operation):
        if operation.name == "put" and operation.arguments[0].endswith("big") and len(versions) > 1:
            result, before = operation.perform(), (source / "big").stat()
            write(source / "big", versions.pop(0) and versions[0])
            os.utime(source / "big", ns=(before.st_atime_ns, before.st_mtime_ns))
            return result
        return operation.perform()

    write(source / "big", versions[0])
    mirror(watch=False, rule=rewrite_once).drain()
    assert [s3.get("big")] == versions


@pytest.mark.parametrize("size", [17 * 2**20, 100])
def test_a_file_that_is_deleted_while_the_store_is_slow_still_arrives(mirror, source, s3, size):
    asked, released, content = threading.Event(), threading.Event(), os.urandom(size)

    def slow(operation):
        if operation.name == "put" and operation.arguments[0].endswith("brief"):
            asked.set()
            released.wait(60)
        return operation.perform()

    write(source / "brief", content)
    running = mirror(rule=slow)
    assert asked.wait(60)
    (source / "brief").unlink()
    released.set()
    running.drain()
    assert s3.get("brief") == content


def test_files_and_folders_that_vanish_at_once(mirror, source, s3):
    running = mirror(every_seconds=0.01)
    for number in range(200):
        write(source / f"{number}/a/b")
        shutil.rmtree(source / str(number))
    running.drain()
    assert s3.get("first") == b"x"


def test_links_pipes_and_patterns(mirror, source, s3, tmp_path, caplog):
    for name in (
        "keep/a.log",
        "keep/deep/b.log",
        "keep/skip/c.log",
        "keep/d.tmp",
        "e.log.sagemaker-ignore",
        "../out.log",
    ):
        write(source / name)
    (source / "keep/outside.log").symlink_to(tmp_path / "out.log")
    (source / "keep/up").symlink_to(tmp_path)
    (source / "keep/loop").symlink_to(source)
    (source / "keep/inside.log").symlink_to("a.log")
    (source / "keep/dangling.log").symlink_to("nothing")
    os.mkfifo(source / "keep/pipe.log")
    mirror(patterns=(["keep/**/*.log"], ["**/skip/**"])).drain()
    assert list(stored.everything(s3)) == ["keep/a.log", "keep/deep/b.log", "keep/inside.log"]
    assert caplog.text.count("keep/outside.log is a link that leads outside") == 1


def test_a_failure_is_named_and_the_rest_is_stored(mirror, source, s3):
    def refuse(operation):
        if operation.name == "put" and operation.arguments[0].endswith("bad"):
            raise StorageError("refused")
        return operation.perform()

    write(source / "bad")
    with pytest.raises(StorageError, match=r"Could not sync 'bad'.*refused"):
        mirror(rule=refuse).drain()
    assert list(stored.everything(s3)) == ["first"]


def test_an_attempt_that_is_taken_over_uploads_nothing(mirror, s3):
    asked = threading.Event()

    def fence():
        asked.set()
        raise TakenOverError("gone")

    running = mirror(fence=fence)
    assert asked.wait(60)
    with pytest.raises(TakenOverError):
        running.drain()
    assert not s3.files()


@pytest.mark.parametrize("place", ["s3", "local"])
def test_a_new_process_sends_only_what_changed(source, s3, tmp_path, place):
    def one_pass():
        running = Mirror(Folder(source, Patterns()), s3 if place == "s3" else Storage().open(tmp_path / "copy"))
        running.drain()
        return running.uploader.uploads

    for name, size in {"empty": 0, "small": 10, "large": 17 * 2**20}.items():
        write(source / name, bytes(size))
    assert [one_pass(), one_pass()] == [3, 0]
    write(source / "large", b"1" + bytes(17 * 2**20 - 1))
    assert one_pass() == 1


def test_a_file_that_is_deleted_after_its_upload_failed_still_arrives(mirror, source, s3):
    has_failed = threading.Event()

    def refuse_once(operation):
        if operation.name == "put" and operation.arguments[0].endswith("brief") and not has_failed.is_set():
            has_failed.set()
            raise StorageError("refused")
        return operation.perform()

    write(source / "brief", b"kept")
    running = mirror(rule=refuse_once)
    assert has_failed.wait(60)
    (source / "brief").unlink()
    running.drain()
    assert s3.get("brief") == b"kept"


def test_no_upload_thread_outlives_the_drain(tmp_path):
    (tmp_path / "many").mkdir()
    for number in range(100):
        (tmp_path / f"many/{number}.txt").write_text("text")
    before = set(threading.enumerate())
    drained = Mirror(Folder(tmp_path / "many", Patterns()), Storage().open(tmp_path / "copy"))
    drained.drain()
    assert set(threading.enumerate()) <= before
    assert len(list((tmp_path / "copy").iterdir())) == 100
