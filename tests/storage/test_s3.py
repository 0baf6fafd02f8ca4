"""Buckets with rules of their own, and servers that speak only a part of S3."""

import os
from contextlib import contextmanager
from dataclasses import replace
from uuid import uuid4

import pytest

from devtools.loopback import Reply, forward, serving_at_port
from devtools.s3_server import BUCKET
from framework import StorageError
from framework.storage import Storage

LARGE = 17 * 2**20


@contextmanager
def behind(minio, answer, **options):
    """A store behind a front. `answer` gives None for the requests that it leaves to MinIO."""
    with serving_at_port(lambda request: answer(request) or forward(request, minio.port)) as port:
        options = {**minio.options, "endpoint_url": f"http://127.0.0.1:{port}", **options}
        yield Storage(f"s3://{BUCKET}/{uuid4().hex}", options).root


def error(status, code):
    return Reply(status, f"<Error><Code>{code}</Code><Message>No</Message></Error>".encode())


@pytest.mark.parametrize("algorithm", [None, "CRC32", "SHA256"])
def test_each_upload_has_the_checksum_that_object_lock_demands(minio, algorithm):
    def demand_checksum(request):
        has_one = any(name == "content-md5" or name.startswith("x-amz-checksum-") for name in request.headers)
        return error(400, "InvalidRequest") if request.method == "PUT" and not has_one else None

    options = {"s3_additional_kwargs": {"ChecksumAlgorithm": algorithm}} if algorithm else {}
    with behind(minio, demand_checksum, **options) as store:
        for size in (0, 10, LARGE):
            store.put("x", content := os.urandom(size))
            assert store.get("x") == content


def test_a_bucket_with_object_lock(minio):
    bucket = uuid4().hex
    client = minio.client()
    client.create_bucket(Bucket=bucket, ObjectLockEnabledForBucket=True)
    try:
        retention = {"ObjectLockLegalHoldStatus": "OFF"}  # with this header, MinIO demands the checksum as S3 does
        store = Storage(f"s3://{bucket}", {**minio.options, "s3_additional_kwargs": retention}).root
        assert store.create("x", b"first") == store.create("x", b"second") == b"first"
        store.put("x", b"third")
        assert store.get("x") == b"third"
    finally:
        for version in client.list_object_versions(Bucket=bucket).get("Versions", ()):
            client.delete_object(Bucket=bucket, Key=version["Key"], VersionId=version["VersionId"])
        client.delete_bucket(Bucket=bucket)


@pytest.mark.usefixtures("quick_retries")
def test_a_body_that_is_damaged_on_its_way_is_not_stored(minio):
    damaged = []

    def damage(request):
        if request.method == "PUT" and not damaged:
            damaged.append(forward(replace(request, body=b"wrong"), minio.port))
            return damaged[0]
        return None

    with behind(minio, damage) as store:
        store.put("x", b"right")
        assert (damaged[0].status, store.get("x")) == (400, b"right")


@pytest.mark.parametrize(
    ("status", "code"), [(501, "NotImplemented"), (400, "InvalidArgument"), (412, "PreconditionFailed")]
)
def test_a_server_that_never_accepts_if_match(minio, status, code, caplog):
    with behind(minio, lambda request: error(status, code) if "if-match" in request.headers else None) as store:
        for content in (b"1", b"2", b"3"):
            store.put("x", content)
            assert store.get("x") == content
        assert store.create("y", b"first") == store.create("y", b"second") == b"first"
    assert not caplog.records


@pytest.mark.parametrize("manner", ["rejects", "ignores"])
def test_a_server_without_conditions_warns_once_and_keeps_what_exists(minio, manner, caplog):
    def answer(request):
        if "if-none-match" not in request.headers:
            return None
        if manner == "rejects":
            return error(501, "NotImplemented")
        minio.client().put_object(Bucket=BUCKET, Key=request.path.split("/", 2)[2], Body=request.body)
        return Reply(200, b"", {"etag": '"any"'})

    with behind(minio, answer) as store:
        store.put("old", b"first")
        assert store.create("old", b"second") == b"first"
        assert store.create("new", b"first") == store.create("new", b"second") == b"first"
    assert caplog.text.count("ignores create-if-absent") == 1


@pytest.mark.parametrize("code", ["ExpiredToken", "KMS.ThrottlingException", "InvalidArgument"])
def test_one_bad_request_does_not_turn_conditions_off(minio, code):
    faults, sent = [], []

    def answer(request):
        sent.append(request)
        return faults.pop() if faults and request.method == "PUT" else None

    with behind(minio, answer) as store:
        store.create("x", b"first")
        faults.append(error(400, code))
        with pytest.raises(StorageError, match=code):
            store.create("x", b"second")
        faults.append(error(400, code))
        store.put("y", b"1")
        assert store.create("x", b"third") == b"first"
        store.put("z", b"1")
        assert sent[-1].headers["if-none-match"] == "*"
