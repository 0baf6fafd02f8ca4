"""What `task=export` does to its output folder."""

import shutil
from pathlib import Path

import pytest

import framework
from devtools.exported import as_text, assert_same, load_mlflow, run_onnx
from framework import Store

DATA = Path(__file__).parents[1] / "data"
OLD = DATA / "format-1/runs/finished"
NEW = DATA / "format-1-margins/unbroken/a"


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def export(cli, model, to, output="out", code=0):
    settings = [f"task.model={model}", f"task.to={to}", f"task.output={output}", "task.format=json"]
    return cli("task=export", *settings, code=code)


def test_a_rerun_replaces_the_export_and_nothing_else(cli, tmp_path):
    out = tmp_path / "out"
    (out / "code").mkdir(parents=True)
    (out / "code/notes.txt").write_text("mine")
    export(cli, OLD, "mlflow")
    export(cli, NEW, "mlflow")
    assert contents(out)["model.ubj"] == (NEW / "model/model.ubj").read_bytes()
    assert export(cli, NEW, "onnx").json == {"output": str(out), "to": "onnx", "files": ["model.onnx"]}
    assert contents(out).keys() == {".export.json", "model.onnx", "code/notes.txt"}


def test_an_export_in_format_1_is_replaced(cli, tmp_path):
    shutil.copytree(DATA / "format-1-export", tmp_path / "out")
    export(cli, NEW, "mlflow")
    assert "model.onnx" not in contents(tmp_path / "out")


@pytest.mark.parametrize(("to", "name"), [("onnx", "model.onnx"), ("mlflow", "requirements.txt")])
@pytest.mark.parametrize("was_exported", [False, True])
def test_someone_elses_file_is_never_replaced(cli, tmp_path, to, name, was_exported):
    out = tmp_path / "out"
    out.mkdir()
    if was_exported:
        export(cli, OLD, to)
    (out / name).write_text("mine")
    before = contents(out)
    assert f"has a {name} that task=export did not write" in export(cli, NEW, to, code=2).err
    assert "is a file" in export(cli, NEW, to, f"out/{name}", code=2).err
    assert contents(out) == before


@pytest.mark.parametrize("to", ["onnx", "mlflow"])
def test_the_source_model_is_never_touched(cli, tmp_path, to):
    shutil.copytree(NEW / "model", tmp_path / "model")
    export(cli, NEW, "mlflow")
    (tmp_path / "link").symlink_to("out")
    before = contents(tmp_path / "model"), contents(tmp_path / "out")
    for model, output in [("model", "model"), ("out", "out"), ("link/", "out"), ("out/model.ubj", "link")]:
        assert "task.output" in export(cli, model, to, output, code=2).err
    assert (contents(tmp_path / "model"), contents(tmp_path / "out")) == before


def test_a_run_is_no_place_for_an_export(cli, tmp_path):
    shutil.copytree(NEW, tmp_path / "run")
    assert "a run's own folder" in export(cli, "run", "mlflow", "run", code=2).err
    assert contents(tmp_path / "run") == contents(NEW)


def test_a_stop_at_any_write_leaves_no_mixed_model(cli, tmp_path, monkeypatch):
    out = tmp_path / "out"
    whole = []
    for model in (NEW, OLD):
        export(cli, model, "mlflow")
        whole.append(
            {name: content for name, content in contents(out).items() if name not in (".export.json", "MLmodel")}
        )
    states = []

    def recorded(operation):
        def run(*arguments):
            result = operation(*arguments)
            states.append(shutil.copytree(out, tmp_path / f"state-{len(states)}"))
            return result

        return run

    with monkeypatch.context() as recording:
        recording.setattr(Store, "put", recorded(Store.put))
        recording.setattr(Store, "delete", recorded(Store.delete))
        export(cli, NEW, "mlflow")
    assert len(states) > 20
    for state in states:
        left = contents(state)
        del left[".export.json"]
        is_loadable = left.pop("MLmodel", None)
        assert any(left == files if is_loadable else left.items() <= files.items() for files in whole)
        assert "schema.json" in left or "model.ubj" not in left
    for state in states[::5]:
        export(cli, NEW, "onnx", state)
        assert contents(state).keys() == {".export.json", "model.onnx"}


def test_a_folder_with_another_models_file_does_not_load(exports):
    folder = exports.export(NEW, "mlflow")
    shutil.copy(DATA / "format-1-study/runs/a-trial-0/model/model.ubj", folder)
    with pytest.raises(Exception, match="not the file that was exported"):
        load_mlflow(folder)


def test_a_bucket(cli, s3, exports, penguins, tmp_path):
    for model in (OLD, NEW):
        cli("task=export", "storage=s3", f"task.model={model}", "task.to=onnx", f"task.output={s3.url}/out")
    s3.download("out/model.onnx", tmp_path / "fetched/model.onnx")
    assert_same(run_onnx(tmp_path / "fetched", as_text(penguins)), exports.predict(NEW, penguins))


def test_the_folder_names_nothing_of_this_machine(exports, penguins, tmp_path):
    model = exports.train(penguins, "data.label=species", "storage.options.secret=very-secret-value")
    files = contents(exports.export(model, "mlflow"))
    for text in (tmp_path, penguins.parent, Path(framework.__file__).parent, "very-secret-value", "from framework"):
        assert not [name for name, content in files.items() if str(text).encode() in content]
    assert b"durable-training" not in files["requirements.txt"] + files["conda.yaml"]
