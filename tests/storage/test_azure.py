"""What only Azure has: its URLs, its kinds of credentials, and folders that are blobs."""

import gzip
import os
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta

import pytest
from azure.core.exceptions import ClientAuthenticationError
from azure.storage.blob import ContentSettings, generate_container_sas
from azure.storage.blob._shared.authentication import SharedKeyCredentialPolicy

from devtools import stored
from devtools.azure_server import ACCOUNT, CONTAINER, KEY
from devtools.proxy import proxy
from framework import StorageError
from framework.storage import Entry, Storage


def signed(azurite, permission):
    """A connection string with a shared access signature."""
    expiry = datetime.now(UTC) + timedelta(hours=1)
    signature = generate_container_sas(ACCOUNT, CONTAINER, KEY, permission=permission, expiry=expiry)
    return f"BlobEndpoint=http://127.0.0.1:{azurite.port}/{ACCOUNT};SharedAccessSignature={signature}"


@pytest.mark.parametrize(
    "start", ["abfs://{}", "abfss://{}@account.dfs.core.windows.net", "abfs://account.dfs.core.windows.net/{}"]
)
def test_each_spelling_of_a_url(on_azure, start):
    on_azure.open().put("a/x", b"x")
    store = Storage(on_azure.url.replace(f"az://{CONTAINER}", start.format(CONTAINER)), on_azure.options).root
    assert (store.files(), store.get("a/x")) == ([Entry("a/x", 1)], b"x")


def test_a_folder_of_a_hierarchical_namespace_is_no_file(on_azure, azurite):
    store = on_azure.open()
    store.put("a/x", b"x")
    blob = azurite.client().get_blob_client(CONTAINER, f"{store.name}/a")
    blob.upload_blob(b"", metadata={"hdi_isfolder": "true"})
    assert (store.files(), store.folders(), store.size("a"), store.get("a")) == ([Entry("a/x", 1)], ["a"], None, None)
    store.remove_empty_folders()
    assert blob.exists()
    store.delete(["a/x"])
    store.remove_empty_folders()
    assert store.folders() == []


def test_a_file_that_is_stored_compressed(on_azure, azurite):
    store = on_azure.open()
    blob = azurite.client().get_blob_client(CONTAINER, f"{store.name}/x")
    content = os.urandom(2**20) * 9
    blob.upload_blob(gzip.compress(content, 1), content_settings=ContentSettings(content_encoding="gzip"))
    assert store.get("x") == content


@pytest.mark.usefixtures("quick_retries")
def test_a_cut_download_of_a_compressed_file_starts_again(on_azure, azurite):
    blob = azurite.client().get_blob_client(CONTAINER, f"{on_azure.open().name}/x")
    content = os.urandom(2**20)
    blob.upload_blob(gzip.compress(content, 1), content_settings=ContentSettings(content_encoding="gzip"))
    with proxy(azurite.port) as link:
        link.rule = lambda request: "cut reply" if request.number == 0 else None
        direct = f"http://127.0.0.1:{on_azure.link.port}"
        options = {name: value.replace(direct, link.endpoint) for name, value in on_azure.options.items()}
        assert Storage(on_azure.url, options).root.get("x") == content
    assert len(link.requests) == 2


def test_a_file_that_is_wrongly_marked_as_compressed(on_azure, azurite):
    store = on_azure.open()
    blob = azurite.client().get_blob_client(CONTAINER, f"{store.name}/x")
    blob.upload_blob(b"a,b\n1,2\n", content_settings=ContentSettings(content_encoding="gzip"))
    with pytest.raises(StorageError, match="not compressed as its Content-Encoding says"):
        store.get("x")


@pytest.mark.parametrize(
    "content", [gzip.compress(b"a,b\n1,2\n")[:-10], gzip.compress(b"a,b\n") * 2], ids=["cut", "two"]
)
def test_a_compressed_file_is_never_read_in_part(on_azure, azurite, content):
    store = on_azure.open()
    blob = azurite.client().get_blob_client(CONTAINER, f"{store.name}/x")
    blob.upload_blob(content, content_settings=ContentSettings(content_encoding="gzip"))
    with pytest.raises(StorageError, match="cut short or has several parts"):
        store.get("x")


def test_a_request_without_credentials_does_not_find_an_empty_container(on_azure, azurite):
    endpoint = f"BlobEndpoint=http://127.0.0.1:{azurite.port}/{ACCOUNT}"
    with pytest.raises(StorageError, match="Check the credentials"):
        Storage(on_azure.url, {"connection_string": endpoint}).root.get("x")


def test_a_signature_with_the_documented_permissions(cli, on_azure, azurite, few_flights, monkeypatch):
    run = ["storage=azure", f"storage.url={on_azure.url}", "run.name=a"]
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", secret := signed(azurite, "rlwd"))
    done = cli(*run, *few_flights, "trainer.rounds=6", "hooks.checkpoint.every_n_steps=1", "retention=last")
    assert "refuses" not in done.err
    assert "Request" not in done.err, "the client's own log"
    signature = secret.rpartition("sig=")[2].encode()
    assert not [name for name, content in stored.everything(on_azure.open()).items() if signature in content]

    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", secret := signed(azurite, "rl"))
    cli(*run, "task=status", "task.verify=true")
    err = cli(*run, *few_flights, "trainer.rounds=9", code=3).err
    assert "Check the credentials" in err
    assert secret.rpartition("sig=")[2] not in err


@pytest.mark.usefixtures("quick_retries")
@pytest.mark.parametrize("has_worked", [False, True])
def test_a_token_that_cannot_be_had_is_asked_for_again_only_if_one_has_worked(on_azure, monkeypatch, has_worked):
    """Azurite takes no tokens over plain HTTP, so the key's signing fails here as Azure's chain of credentials does."""
    store = on_azure.open()
    if has_worked:
        store.files()
    sign = SharedKeyCredentialPolicy.on_request

    def fail_once(policy, request):
        monkeypatch.setattr(SharedKeyCredentialPolicy, "on_request", sign)
        raise ClientAuthenticationError("DefaultAzureCredential failed to retrieve a token.")

    monkeypatch.setattr(SharedKeyCredentialPolicy, "on_request", fail_once)
    with nullcontext() if has_worked else pytest.raises(StorageError, match="Check the credentials"):
        assert store.files() == []
