import pytest
import yaml

from devtools import stored
from devtools.s3_server import KEY, SECRET
from devtools.stored import local
from framework.core import secrets
from framework.core.secrets import known
from framework.runs import status

WRONG = {"AWS_ACCESS_KEY_ID": "some-other-key", "AWS_SECRET_ACCESS_KEY": "some-other-secret"}


@pytest.fixture(autouse=True)
def forgetful():
    """A secret is remembered for the life of a process, and other tests use these words."""
    known.all_secrets.clear()
    known.unmistakable.clear()
    yield
    known.all_secrets.clear()
    known.unmistakable.clear()


def traces(done, *places):
    files = [stored.everything(place) for place in places]
    return "\n".join([done.out, done.err, *(f"{name} {content}" for each in files for name, content in each.items())])


@pytest.mark.parametrize("way", ["override", "environment", "interpolation", "url"])
def test_a_secret_leaves_no_trace(command, s3, penguins, tmp_path, way):
    s3.put("penguins.csv", penguins)
    url = s3.url.replace("://", f"://{KEY}:{SECRET}@") if way == "url" else s3.url
    secret = {"override": SECRET, "interpolation": "${oc.env:MY_VALUE}"}.get(way)
    options = [f"storage.options.key={KEY}", f"storage.options.secret={secret}"] if secret else []
    settings = ["storage=s3", f"storage.url={url}", f"data.train={url}/penguins.csv", "data.label=species", *options]
    environment = {} if way == "environment" else {**WRONG, "MY_VALUE": SECRET}
    done = command("-m", *settings, "trainer.rounds=2,3", "task.format=json", env=environment)
    assert len(s3.folders()) == 2
    settings = status.settings(s3 / s3.folders()[0])
    assert settings["storage"]["options"].get("secret") == ("***" if secret else None)
    assert settings["data"]["train"] == f"{s3.url}/penguins.csv"
    assert SECRET not in traces(done, s3, local(tmp_path))


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ("storage.options.secret=hunter2hunter2 --cfg job", "secret: '***'"),
        ("storage.options.secret=hunter2hunter2 trainer.rounds=${storage.options.secret}", "rounds is '***'"),
        ("--storage.options.secret=hunter2hunter2", "--storage.options.secret. Settings are written"),
        ("storage.options.secret= hunter2hunter2", "Setting number 2"),
        ("storage=gcs storage.url=s3://me:hunter2hunter2@bucket/runs", "'s3://bucket/runs'"),
        ("storage=gcs storage.url=s3://me:a@hunter2@bucket/runs", "'s3://bucket/runs'"),
        ("storage.url=nothing://me:hunter2hunter2@host/runs", "nothing://host/runs"),
        ("hooks.mine.type=nothing hooks.mine.api_token=hunter2hunter2 --cfg job", "api_token: '***'"),
        ("data.train=https://host/a.csv?sig=hunter2 --cfg job", "train: https://host/a.csv\n"),
    ],
)
def test_errors_and_printed_settings_hide_it_too(cli, tmp_path, arguments, shown):
    text = traces(cli(*arguments.split(), code=0 if "--cfg" in arguments else 2), local(tmp_path))
    assert shown in text
    assert "hunter2" not in text


@pytest.mark.parametrize("key", ["vars.accessToken", "storage.options.sas", "storage.options.secret"])
def test_other_spellings_of_a_secret(cli, key):
    done = cli(f"{key}=ab${{hidden-value", "--cfg", "job")
    assert f"{key.rpartition('.')[2]}: '***'" in done.out
    assert "hidden-value" not in done.out + done.err


def test_a_header_is_never_shown(cli):
    assert "headers: '***'" in cli("hooks.a.headers.X-Team=hidden-value", "--cfg", "job").out
    err = cli("hooks.a.headers.X-Team=ab${hidden-value", "--cfg", "job", code=2).err
    assert "is never closed" in err
    assert "hidden-value" not in err


@pytest.mark.parametrize(
    ("name", "value", "text"),
    [
        ("MY_TOKEN", "hunter2hunter2", "hunter2hunter2"),
        ("GITHUB_TOKEN_CI", "ghp_x7Kq2Lm9Zr", "ghp_x7Kq2Lm9Zr"),
        ("DB_PASSWORD_PROD", "correct-horse-battery", "correct-horse-battery"),
        ("MY_TOKEN", "swordfish", "${oc.env:MY_TOKEN}"),
    ],
)
def test_a_secret_of_the_environment_under_an_ordinary_key(cli, monkeypatch, name, value, text):
    monkeypatch.setenv(name, value)
    assert yaml.safe_load(cli(f"trainer.params.note=a {text}", "--cfg", "job").out)["trainer"]["params"] == {
        "note": "a ***"
    }


def test_ordinary_values_are_stored_as_they_are(cli, runs, penguins, monkeypatch):
    environment = {"APP_AUTH_MODE": "Default", "TOKEN_FIELD": "species", "POSTGRES_PASSWORD": "island"}
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    settings = [f"data.train={penguins}", "data.label=species", "data.drop=[island]", "trainer.rounds=1"]
    err = cli(*settings, "run.name=Default-1", "vars.token_dims=4", "vars.pad_token_id=0").err
    assert "Label: species" in err
    assert "Finished Default-1" in err
    stored_settings = status.settings(runs / "Default-1")
    assert (stored_settings["data"]["label"], stored_settings["data"]["drop"]) == ("species", ["island"])
    assert stored_settings["run"]["name"] == "Default-1"
    assert stored_settings["vars"] == {"token_dims": 4, "pad_token_id": 0}


@pytest.mark.parametrize("copy", ["mask", "without_credentials"])
def test_a_query_that_names_the_file_stays(copy):
    urls = ["https://host/w.pth?version=2", "https://host/w.pth?X-Amz-Signature=ab12cd34ef", "https://u:p@host/w.pth"]
    assert getattr(secrets, copy)(urls) == [urls[0], "https://host/w.pth", "https://host/w.pth"]


def test_what_code_reads_back_lacks_credentials_and_nothing_else():
    from framework.core.secrets import without_credentials

    kept = {"pad_token": "<pad>", "token_dims": 4, "token_mixer": "pooling", "key": "img"}
    credentials = {"db_password": "hunter2", "wandb_api_key": "abc123", "hfToken": "hf_abc"}
    assert without_credentials({"model": [kept | credentials]}) == {"model": [kept]}


@pytest.mark.parametrize("place", ["storage.options", "data.options.client_kwargs", "hooks.mine", "vars"])
@pytest.mark.parametrize("name", ["auth_key", "token_value", "api_key_2", "credentials_json", "secret_name", "db_pass"])
@pytest.mark.parametrize("value", ["swordfish", ["hunter22"], {"first": "hunter22"}])
def test_where_nothing_is_read_back_a_mention_of_a_secret_is_enough(place, name, value):
    settings, expected = {name: value}, {name: "***"}
    for section in reversed(place.split(".")):
        settings, expected = {section: settings}, {section: expected}
    assert secrets.mask(settings) == expected


def test_a_doubtful_secret_is_hidden_in_logs_and_spoils_no_setting():
    data = {"label": "Outcome_2024_final_v2", "train": "corpus/all_tokens.csv"}
    given = {"token_column": data["label"], "tokens": data["train"], "auth_code": 123456, "auth_header": "swordfish"}
    assert secrets.mask({"vars": given, "data": data}) == {"vars": dict.fromkeys(given, "***"), "data": data}
    assert secrets.redact("123456 swordfish") == "*** ***"


def test_a_trainers_setting_is_judged_by_its_value():
    kept = {"token_mixer": "pooling", "token_file": "v2.txt", "token_dims": 768}
    hidden = {"github_token_ci": "hunter22", "auth_header": ["Bearer 1"], "secret_name": "Zq8xK2mP9vLw4Rt7"}
    assert secrets.mask({"trainer": kept | hidden}) == {"trainer": kept | dict.fromkeys(hidden, "***")}


def test_a_key_that_begins_with_a_slash_is_no_path(monkeypatch):
    key, path = "/JalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY", "/run/secrets/google"
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", key)
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", path)
    secrets.remember_environment()
    assert secrets.redact(f"{key} {path}") == f"*** {path}"


@pytest.mark.parametrize(
    "settings",
    [
        {"token": "[CLS]"},
        {"token": ["<s>", "a"]},
        {"pool_token": "average"},
        {"token_mixer": "conv3x3", "token_encoder": "resnet50"},
        {"key": "gt_semantic_seg_map"},
        {"token": 101, "secret_dims": 256},
        {"auth": {"type": "AuthenticityHead", "act": "relu"}},
    ],
)
def test_a_models_own_setting_is_no_credential(settings, caplog):
    assert secrets.without_credentials(settings) == settings
    assert secrets.for_export(settings) == (settings, [])
    assert not caplog.text


@pytest.mark.parametrize(
    "settings",
    [
        {"github_token": "Zq8xK2mP9vLw4Rt7"},
        {"hub_auth": "Zq8xK2mP9vLw4Rt7"},
        {"credentials": {"user": "me", "pw": "swordfish"}},
        {"auth": ("me", "Zq8xK2mP9vLw4Rt7")},
        {"password": 98765432},
        {"key": "AKIAIOSFODNN7EXAMPLE", "secret": "Zq8xK2mP9vLw4Rt7"},
    ],
)
def test_a_credential_of_any_shape_is_left_out(settings, caplog):
    assert secrets.without_credentials(settings) == {}
    assert secrets.for_export(settings) == ({}, [])
    assert not caplog.text


@pytest.mark.parametrize("name", ["token", "auth", "secret", "auth_header", "wandb_token", "password_file"])
def test_what_might_be_a_setting_is_left_out_by_name(name, caplog):
    assert secrets.without_credentials({"model": {name: "hunter22"}}) == {"model": {}}
    assert f"model.{name} is taken for a credential" in caplog.text
    assert secrets.for_export({"model": {name: "hunter22"}}) == ({"model": {}}, [f"model.{name}"])


def test_a_known_secret_is_not_exported_and_changes_no_identity():
    settings = {"hub": "Zq8xK2mP9vLw4Rt7", "sampler": "DefaultSampler"}
    for value in settings.values():
        secrets.remember(value)
    assert secrets.for_export(settings) == ({"sampler": "DefaultSampler"}, ["hub"])
    assert secrets.without_credentials(settings) == settings


def test_a_url_is_compared_by_the_file_that_it_means(caplog):
    def compared(query):
        return secrets.without_credentials({"url": f"https://host/uc?{query}"})["url"]

    assert compared("id=1AbCxYz9Qk") != compared("id=7ZzTqq2Rw3")
    assert "1AbCxYz9Qk" not in compared("id=1AbCxYz9Qk")
    for signature in (
        "X-Amz-Date=20240101T0Z&X-Amz-Signature=ab12",
        "se=2024-01-01&sp=r&sig=ab12",
        "Expires=17&token=a",
    ):
        assert compared(f"versionId=3sL4kqtJ&{signature}") == compared("versionId=3sL4kqtJ")
    assert not caplog.text
    assert compared("t=Zq8xK2mP") == "https://host/uc"
    assert "url is a URL in which t may be a credential" in caplog.text
