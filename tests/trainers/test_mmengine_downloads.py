"""The download cache for starting weights at a URL."""

import io
from hashlib import sha256
from itertools import count

import pytest
import torch
from mmengine.runner import CheckpointLoader

from devtools.loopback import Reply, serving, serving_at_port
from devtools.proxy import proxy
from framework import ConfigError, StorageError
from framework.trainers.mmcv import starting_weights


def saved(content):
    file = io.BytesIO()
    torch.save(content, file)
    return file.getvalue()


@pytest.fixture
def download(tmp_path, monkeypatch):
    """Loads a URL as MMEngine does, and gives the checkpoint's `value`."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))

    def download(url):
        with starting_weights.weights_only([]):
            return CheckpointLoader.load_checkpoint(url)["value"]

    return download


def holding(value, **headers):
    return Reply(content=saved({"value": value}), headers=headers)


def test_urls_never_share_a_cached_file(download):
    numbers = count(1)
    paths = ["one/epoch_1.pth", "two/epoch_1.pth", "two/epoch_1.pth?version=2", "one/epoch_1.pth"]
    with serving(lambda _: holding(next(numbers), ETag="same")) as endpoint:
        assert [download(f"{endpoint}/{path}") for path in paths] == [1, 2, 3, 1]


@pytest.mark.parametrize("header", ["ETag", "Last-Modified", "Unrelated"])
def test_replaced_weights_are_downloaded_again(download, header):
    replies = iter([holding(1, **{header: "old"}), holding(2, **{header: "new"})])
    with serving(lambda _: next(replies)) as endpoint:
        assert [download(f"{endpoint}/latest.pth") for _ in range(2)] == [1, 2]


def test_a_cut_download_is_not_kept(download):
    with serving_at_port(lambda _: holding(1, ETag="same")) as port, proxy(port) as link:
        link.rule = lambda request: "cut reply" if request.number == 0 else None
        with pytest.raises(StorageError, match="bytes early"):
            download(f"{link.endpoint}/latest.pth")
        assert download(f"{link.endpoint}/latest.pth") == 1


def test_a_copy_that_is_known_to_be_old_is_not_used(download):
    replies = iter([holding(1, ETag="old"), holding(2, ETag="new")])
    with serving_at_port(lambda _: next(replies)) as port, proxy(port) as link:
        link.rule = lambda request: "cut reply" if request.number == 1 else None
        assert download(f"{link.endpoint}/latest.pth") == 1
        with pytest.raises(StorageError, match="bytes early"):
            download(f"{link.endpoint}/latest.pth")


def test_a_login_page_does_not_replace_the_copy(download):
    replies = iter([holding(1), Reply(content=b"<html>Log in</html>"), Reply(503)])
    with serving(lambda _: next(replies)) as endpoint:
        assert download(f"{endpoint}/latest.pth") == 1
        with pytest.raises(ConfigError, match="damaged"):
            download(f"{endpoint}/latest.pth")
        assert download(f"{endpoint}/latest.pth") == 1


def test_an_invalid_url_is_refused_without_its_signature(download):
    with pytest.raises(ConfigError, match="Correct the URL") as raised:
        download("http://127.0.0.1:1/my weights.pth?signature=hunter2hunter2")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(("status", "error"), [(404, ConfigError), (503, StorageError)])
def test_a_failing_server_is_named_or_else_the_copy_is_used(download, caplog, status, error):
    replies = iter([Reply(status), holding(1), Reply(status)])
    with serving(lambda _: next(replies)) as endpoint:
        url = f"{endpoint}/latest.pth?signature=hunter2hunter2"
        with pytest.raises(error, match=f"Could not download .*{status}") as raised:
            download(url)
        assert [download(url), download(url)] == [1, 1]
    assert "may be out of date" in caplog.text
    assert "hunter2" not in caplog.text + str(raised.value)


@pytest.mark.parametrize("matches", [True, False])
def test_a_file_that_pytorch_cached_is_taken_only_by_its_hash(tmp_path, monkeypatch, matches):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    content = saved({"is_cached": True})
    name = f"net-{sha256(content).hexdigest()[:8] if matches else 20240101}.pth"
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    (tmp_path / "hub/checkpoints" / name).write_bytes(content)
    reply = Reply(content=saved({"is_cached": False}))
    with serving(lambda call: reply) as endpoint, starting_weights.weights_only([]):
        assert CheckpointLoader.load_checkpoint(f"{endpoint}/{name}")["is_cached"] == matches
