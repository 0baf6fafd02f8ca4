"""What a server answers to each kind of request."""

import base64
import gzip
import json
import socket

import numpy as np
import pandas as pd
import pytest
import xgboost

import framework

CHAMPION = "models:/late@champion"
QUICK = ("trainer.rounds=10", "hooks.report=null")


@pytest.fixture
def client(serve, registry):
    return serve(CHAMPION, storage__url=str(registry))


@pytest.fixture
def expected(registry, records):
    return framework.load(CHAMPION, storage_url=str(registry)).predict(records).to_pylist()


def test_every_form_of_a_table_gives_the_same_predictions(client, records, expected):
    for count in (1, 3, len(records)):
        rows = records[:count]
        frame = pd.DataFrame(rows)
        lists = [list(row.values()) for row in rows]
        text = frame.to_csv(index=False)
        replies = [
            client.post({"dataframe_records": rows}),
            client.post({"dataframe_split": {"columns": list(frame), "data": lists}}),
            client.post({"instances": rows}),
            client.post({"instances": lists}),
            client.post({"inputs": {name: [row[name] for row in rows] for name in frame}}),
            client.post(rows),
            client.post("\n".join(map(json.dumps, rows)), "application/jsonlines"),
            client.post(text, "text/csv"),
            client.post(frame.iloc[:, ::-1].rename(columns=str.upper).to_csv(index=False), "text/csv"),
            client.post(text.replace("\n", "\r\n").encode("utf-16"), "text/csv; charset=utf-16"),
            client.post(frame.to_csv(index=False, quoting=1).encode("utf-8-sig"), "Text/CSV"),
            client.post(gzip.compress(text.encode()), "text/csv", **{"Content-Encoding": "gzip"}),
            client.post(frame.to_csv(index=False, header=False), "text/csv"),
            client.post(frame.to_csv(index=False, header=False, quoting=1), "text/csv; header=absent"),
        ]
        for number, reply in enumerate(replies):
            assert (reply.status, reply.version, reply.json) == (200, "1", {"predictions": expected[:count]}), number
    assert client.predict([]) == []


def test_mlflows_own_client_is_understood(client, records, expected):
    from mlflow.pyfunc.scoring_server.client import ScoringServerClient

    theirs = ScoringServerClient("127.0.0.1", client.port)

    theirs.ping()
    assert theirs.invoke(pd.DataFrame(records)).get_predictions().to_dict("records") == expected


def test_a_reply_is_a_row_of_predict_with_all_its_settings(cli, serve, tmp_path, flights):
    rows = flights[::40].assign(key=lambda frame: frame.index)
    rows.to_csv(tmp_path / "t.csv", index=False)
    cli("data.train=t.csv", "data.label=late", "data.id=key", "run.name=r", *QUICK)
    shared = {"task.keep": "origin", "model.threshold": 0.3, "miner": "cross_entropy"}
    records = json.loads(rows[:5].to_json(orient="records"))

    for explain in (False, True):
        settings = shared | {"task.explain": explain}
        cli(
            "task=predict",
            "run.name=r",
            "task.input=t.csv",
            "task.output=p.parquet",
            *map("{0[0]}={0[1]}".format, settings.items()),
        )
        written = pd.read_parquet(tmp_path / "p.parquet")[:5]
        client = serve("r", **settings)

        as_csv = client.post(rows[:5].to_csv(index=False), "text/csv").json["predictions"]
        assert as_csv == written.to_dict("records")
        assert list(as_csv[0]) == list(written)
        assert client.predict(records) == written.astype({"key": int}).to_dict("records")
        without_key = [{name: cell for name, cell in record.items() if name != "key"} for record in records]
        assert client.predict(without_key) == written.drop(columns="key").to_dict("records")


def test_a_bad_request_gets_a_4xx_that_names_the_cause(client, records, expected):
    row = records[0]
    without = {name: cell for name, cell in row.items() if name != "distance"}
    text = pd.DataFrame([row]).to_csv(index=False)
    cases = [
        ([without], "application/json", 400, "'distance'"),
        ([row | {"distance": "far"}], "application/json", 400, "'distance'"),
        ([row | {"distance": "579,671"}], "application/json", 400, "'distance' has a number such as 1,234"),
        ([row | {"distance": 1e300}], "application/json", 400, "'distance'"),
        ([row | {"distance": 10**400}], "application/json", 400, "'distance'"),
        ([row | {"origin": ["JFK"]}], "application/json", 400, "'origin'"),
        ([row | {"origin": "\ud800"}], "application/json", 400, "surrogate"),
        ([{}], "application/json", 400, "month"),
        ({"instances": [[1, 2]]}, "application/json", 400, "2 values for the 21 columns"),
        ({"inputs": {"month": [1, 2], "day": [1]}}, "application/json", 400, "'day'"),
        ({"dataframe_split": {"columns": ["a", "a"], "data": []}}, "application/json", 400, "'a'"),
        ({"rows": [row]}, "application/json", 400, "dataframe_records"),
        ({"instances": [row], "params": {"k": 1}}, "application/json", 400, "params"),
        ("7", "application/json", 400, "no list of rows"),
        ("{", "application/json", 400, "not JSON"),
        ("[" * 100_000, "application/json", 400, "not JSON"),
        (text.replace("distance", "distanse"), "text/csv", 400, "'distance'"),
        (text + "1,2\n", "text/csv", 400, "fields"),
        (text.splitlines()[0], "text/csv", 400, "only a header"),
        ("", "text/csv", 400, "empty"),
        (text, "text/csv; charset=nonsense", 400, "encoding"),
        (gzip.compress(text.encode()), "text/csv", 400, "archive"),
        (text, "application/x-www-form-urlencoded", 415, "text/csv"),
        (text, "", 415, "not given"),
    ]
    for body, content_type, status, cause in cases:
        reply = client.post(body, content_type)
        assert reply.status == status and cause in reply.json["message"], (body, reply)
        assert ".scratch" not in reply.json["message"]
    assert client.predict([row]) == expected[:1]


def test_a_request_past_the_limit_is_refused_unread(serve, registry):
    client = serve(CHAMPION, storage__url=str(registry), task__max_bytes=1000)

    for more in ("", "Expect: 100-continue\r\n"):
        with socket.create_connection(("127.0.0.1", client.port)) as connection:
            connection.sendall(f"POST /invocations HTTP/1.1\r\nHost: h\r\nContent-Length: 1001\r\n{more}\r\n".encode())
            assert connection.recv(100).startswith(b"HTTP/1.1 413")

    in_chunks = client.send("POST", "/invocations", iter([b" " * 600] * 2), {"Content-Type": "text/csv"})
    compressed = client.post(gzip.compress(b" " * 5000), "text/csv", **{"Content-Encoding": "gzip"})
    assert (in_chunks.status, compressed.status) == (413, 413)
    assert "1,000 bytes" in compressed.json["message"]


def test_a_token_guards_predictions_and_details_but_not_the_probe(serve, registry, records, expected, monkeypatch):
    monkeypatch.setenv("FRAMEWORK_SERVE_TOKEN", "t0ken-Xq81zzPw\n")
    client = serve(CHAMPION, storage__url=str(registry))

    for wrong in ("", "Bearer", "Bearer t0ken", "Basic t0ken-Xq81zzPw", "Bearer é"):
        assert client.post(records[:1], Authorization=wrong).status == 401
    assert client.post(records[:1], Authorization="Bearer t0ken-Xq81zzPw").json["predictions"] == expected[:1]
    assert client.ping().json == {"status": "ok", "version": "1"}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["task.token=''"], "task.token is empty"),
        (["task.host=''"], "task.host is empty"),
        (["task.hard_folder=h"], "needs a miner"),
        (["miner=ibt"], "does not take class probabilities"),
        (["task.model=models:/late@staging"], "no alias 'staging'"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_listening(cli, registry, settings, cause):
    assert cause in cli("task=serve", f"storage.url={registry}", f"task.model={CHAMPION}", *settings, code=2).err


def test_a_port_in_use_is_named(cli, registry):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = cli("task=serve", f"storage.url={registry}", f"task.model={CHAMPION}", f"task.port={port}", code=2)
    assert f"port {port}" in done.err


def test_a_model_without_names_takes_rows_by_position(serve, tmp_path):
    rows = np.random.default_rng(0).normal(size=(100, 3)).round(3)
    booster = xgboost.train({}, xgboost.DMatrix(rows, rows[:, 0]), 5)
    booster.save_model(tmp_path / "model.ubj")
    expected = [{"prediction": value} for value in booster.inplace_predict(rows[:2]).tolist()]
    client = serve("model.ubj")

    text = pd.DataFrame(rows[:2]).to_csv(index=False, header=False)
    sparse = "".join(f"0 0:{a} 1:{b} 2:{c}\n" for a, b, c in rows[:2])
    for body, kind in [
        ({"inputs": rows[:2].tolist()}, "application/json"),
        (text, "text/csv"),
        (sparse, "text/libsvm"),
    ]:
        assert client.post(body, kind).json["predictions"] == expected


def test_a_model_of_a_table_without_a_header_takes_rows_with_or_without_the_label(cli, serve, tmp_path, flights):
    rows = flights[::40][["late", "month", "carrier", "distance"]]
    rows.to_csv(tmp_path / "t.csv", index=False, header=False)
    cli("data.train=t.csv", "data.header=false", "data.label=0", "run.name=r", *QUICK)
    expected = framework.load(tmp_path / "runs/r").predict(tmp_path / "t.csv").to_pylist()[:3]
    client = serve("r")

    for frame in (rows[:3], rows[:3].drop(columns="late")):
        assert client.post(frame.to_csv(index=False, header=False), "text/csv").json["predictions"] == expected


def test_images_are_served_and_the_hard_ones_collected(cli, serve, tmp_path, digits, few_digits):
    cli(*few_digits, "run.name=r", "hooks.report=null")
    image = next(digits.glob("3/*.png"))
    [expected] = framework.load(tmp_path / "runs/r").predict({"image": [image.read_bytes()]}).to_pylist()
    client = serve("r", miner="threshold", miner__threshold=1, task__hard_folder="hard")

    [alone] = client.post(image.read_bytes(), "image/png").json["predictions"]
    [named] = client.predict([{"image": base64.b64encode(image.read_bytes()).decode(), "path": "../a.png"}])

    assert alone == {"path": "image-1.png", **expected, "is_hard": True}
    assert named == alone | {"path": "../a.png"}
    assert client.post(b"no image", "image/png").status == 400
    assert client.post(f"{image}\n", "text/csv").status == 415
    client.stop()
    assert [file.read_bytes() for file in (tmp_path / "hard").glob("*.png")] == [image.read_bytes()] * 2
