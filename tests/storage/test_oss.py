"""`storage=oss`, against the local S3 server under a name of its own."""

import socket

import pytest

from devtools import stored
from devtools.s3_server import BUCKET, DOMAIN, KEY, SECRET


@pytest.fixture
def platform(link, monkeypatch):
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *rest, **more: resolve("127.0.0.1", *rest, **more))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "not-for-oss")
    monkeypatch.setenv("OSS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("OSS_ACCESS_KEY_SECRET", SECRET)
    monkeypatch.setenv("OSS_BUCKETS", f"other, {BUCKET}")
    monkeypatch.setenv("OSS_ENDPOINTS", f"http://127.0.0.1:1, {link.endpoint.replace('127.0.0.1', DOMAIN)}")


def test_the_requests_are_ones_that_oss_accepts(cli, platform, link, s3, few_flights):
    cli(*few_flights, "storage=oss", f"storage.url={s3.url.replace('s3:', 'oss:')}", "run.name=a", "trainer.rounds=2")
    assert stored.result(s3 / "a")["status"] == "finished"
    for request in link.requests:
        headers = {name.lower(): value for name, value in request.headers.items()}
        assert headers["host"].startswith(f"{BUCKET}.{DOMAIN}:")
        assert headers["authorization"].startswith(f"AWS4-HMAC-SHA256 Credential={KEY}/")
        assert "aws-chunked" not in headers.get("content-encoding", "")
        assert request.method != "PUT" or not [name for name in headers if "checksum" in name or "trailer" in name]


def test_the_variables_alone_are_enough(cli, platform, link, monkeypatch):
    monkeypatch.setenv("OSS_BUCKETS", BUCKET)
    monkeypatch.setenv("OSS_ENDPOINTS", link.endpoint.replace("127.0.0.1", DOMAIN))
    assert cli("task=status", "storage=oss", "task.format=json").json["url"] == f"oss://{BUCKET}/runs"


def test_what_is_missing_is_named(cli, platform, monkeypatch):
    assert "OSS_ENDPOINTS" in cli("task=status", "storage=oss", "storage.url=oss://third/runs", code=2).err
    monkeypatch.delenv("OSS_ACCESS_KEY_SECRET")
    assert "OSS_ACCESS_KEY_SECRET" in cli("task=status", "storage=oss", code=2).err
