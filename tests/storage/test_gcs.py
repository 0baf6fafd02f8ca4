"""What only Google Cloud Storage has: tokens that are renewed, and a 403 that gcsfs gives no status."""

import json
from base64 import b64encode
from hashlib import md5

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from devtools.gcs_server import POWERLESS_TOKEN, TOKEN
from devtools.loopback import Reply, forward, serving_at_port
from devtools.proxy import proxy
from framework import StorageError
from framework.storage import Storage
from framework.storage.backends.parts import PART_SIZE


@pytest.fixture
def with_service_account(on_gcs, tmp_path):
    """A function that opens the store with a key file, whose token server gives these replies in turn."""
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    replies = []
    with serving_at_port(lambda request: replies.pop(0)) as port:

        def connect(*answers):
            replies.extend(Reply(status, json.dumps(content).encode()) for status, content in answers)
            account = {"type": "service_account", "client_email": "dummy@localhost", "private_key": key.decode()}
            (tmp_path / "key.json").write_text(json.dumps({**account, "token_uri": f"http://127.0.0.1:{port}/token"}))
            return Storage(on_gcs.url, {**on_gcs.options, "token": str(tmp_path / "key.json")}, 20).root

        yield connect


def test_a_key_that_was_revoked_fails_at_once(with_service_account):
    store = with_service_account((400, {"error": "invalid_grant", "error_description": "Invalid JWT Signature."}))
    with pytest.raises(StorageError, match=r"Invalid JWT Signature\. Check the credentials"):
        store.files()


def test_a_token_without_a_role_fails_at_once(on_gcs):
    store = Storage(on_gcs.url, {**on_gcs.options, "token": POWERLESS_TOKEN}, 20).root
    for request in (store.files, store.get, store.size, lambda: store.put("x", b"x")):
        with pytest.raises(StorageError, match=r"\(403\)\. Check the credentials"):
            request()


@pytest.mark.slow
def test_a_token_server_that_is_busy_is_asked_again(with_service_account):
    busy = [(503, {"error": "temporarily_unavailable"})] * 3  # Google's client itself tries three times
    store = with_service_account(*busy, (200, {"access_token": TOKEN, "expires_in": 3600}))
    assert store.create("x", b"x") == b"x"


def at_port(on_gcs, port):
    return Storage(on_gcs.url, {**on_gcs.options, "endpoint_url": f"http://127.0.0.1:{port}"}).root


def test_an_empty_reply_is_no_empty_listing(on_gcs):
    with serving_at_port(lambda _: Reply(200, b"")) as port, pytest.raises(StorageError, match="not that of a store"):
        at_port(on_gcs, port).files()


@pytest.mark.parametrize("reply", [b"", b"{}"])
def test_a_reply_without_its_fields_is_no_success(on_gcs, reply):
    with serving_at_port(lambda _: Reply(200, reply)) as port:
        store = at_port(on_gcs, port)
        for request in (lambda: store.put("x", b"x"), lambda: store.put("x", b""), lambda: store.size("x")):
            with pytest.raises(StorageError, match="not that of a store"):
                request()


DAMAGED = Reply(400, {"error": {"message": 'Provided MD5 hash "a" doesn\'t match calculated MD5 hash "b".'}})


@pytest.mark.parametrize(("size", "failure"), [(1, DAMAGED), (PART_SIZE + 1, DAMAGED), (PART_SIZE + 1, Reply(410))])
def test_a_lost_upload_starts_again_with_its_condition(on_gcs, gcs, size, failure):
    conditions, lost = [], []

    def answer(call):
        if call.method == "POST":
            conditions.append(call.query.get("ifGenerationMatch"))
        if not lost and "x-goog-hash" in call.headers:
            lost.append(len(conditions))
        return failure if len(conditions) in lost else forward(call, gcs.port)

    with serving_at_port(answer) as port:
        at_port(on_gcs, port).put("x", b"x" * size)
    assert conditions == ["0", "0"]
    assert on_gcs.open().get("x") == b"x" * size


def test_uploads_that_are_always_damaged_end_in_an_error(on_gcs):
    with serving_at_port(lambda _: DAMAGED) as port, pytest.raises(StorageError, match=r"MD5.*Check the network"):
        at_port(on_gcs, port).put("x", b"x")


def test_a_report_is_stored_as_html_with_its_checksum(on_gcs, gcs):
    with proxy(gcs.port) as link:
        store = Storage(on_gcs.url, {**on_gcs.options, "endpoint_url": link.endpoint}).root
        store.put("report.html", b"<html>")
    [request] = link.requests
    assert request.headers["Content-Type"] == "text/html"
    assert request.headers["X-Goog-Hash"] == f"md5={b64encode(md5(b'<html>').digest()).decode()}"
