import pytest

from devtools import stored
from devtools.s3_server import KEY, SECRET
from devtools.stored import local

WRONG = {"AWS_ACCESS_KEY_ID": "some-other-key", "AWS_SECRET_ACCESS_KEY": "some-other-secret"}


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
    assert SECRET not in traces(done, s3, local(tmp_path))


@pytest.mark.parametrize(
    "arguments",
    [
        "storage.options.secret=hunter2hunter2 --cfg job",
        "storage.options.secret=hunter2hunter2 trainer.rounds=x",
        "--storage.options.secret=hunter2hunter2",
        "storage.options.secret= hunter2hunter2",
        "storage=gcs storage.url=s3://me:hunter2hunter2@bucket/runs",
        "storage.url=nothing://me:hunter2hunter2@host/runs",
        "hooks.mine.type=nothing hooks.mine.api_token=hunter2hunter2 --cfg job",
    ],
)
def test_errors_and_printed_settings_hide_it_too(cli, tmp_path, arguments):
    done = cli(*arguments.split(), code=0 if "--cfg" in arguments else 2)
    assert "hunter2" not in traces(done, local(tmp_path))


@pytest.mark.parametrize(
    "key", ["hooks.a.headers.X-Team", "vars.accessToken", "storage.options.sas", "storage.options.secret"]
)
def test_other_spellings_of_a_secret(cli, key):
    done = cli(f"{key}=ab${{hidden-value", "--cfg", "job", code=None)
    assert "hidden-value" not in done.out + done.err
