import json

import numpy as np
import pandas as pd
import pytest

import framework
from framework import ConfigError, Inference

IBT = {"type": "ibt", "threshold_img": 0.7, "threshold_box": 0.5}
BOXES = [
    ("threshold", [0.2, 0.4], True),
    ("threshold", [0.25, 0.75], False),
    ("threshold", [], True),
    ({"type": "threshold", "empty_is_hard": False}, [], False),
    ("ibt", [0.9] * 4 + [0.8], True),
    ("ibt", [0.9] * 5 + [0.7], False),
    ("ibt", [], False),
    ({"type": "ibt", "empty_is_hard": True}, [], True),
    (IBT, [0.9] * 7 + [0.1] * 3, True),
]


@pytest.mark.parametrize(("miner", "scores", "is_hard"), BOXES)
@pytest.mark.parametrize("kind", [float, np.float32])
def test_boxes(miner, scores, is_hard, kind):
    rows = np.array([[1, 2, 30, 40, score, 7] for score in scores], kind)
    triple = ([7] * len(scores), np.array(scores, kind), [[2, 1, 40, 30]] * len(scores))
    for output in (rows, triple):
        result, flag = Inference(lambda image, output=output: output, miner)(None)
        assert (result is output, flag) == (True, is_hard)


@pytest.mark.parametrize(
    ("miner", "chances", "is_hard"),
    [
        ("cross_entropy", [0.8, 0.2], True),
        ("cross_entropy", [0.9, 0.1], False),
        ("cross_entropy", [0.5, 0.5, 0], True),
        ({"type": "cross_entropy", "threshold_cross_entropy": 0.369}, [0.5, 0.5, 0], False),
        ("threshold", [0.4, 0.3, 0.3], True),
        ("threshold", [[0.5, 0.1, 0.1, 0.1, 0.1, 0.1]], False),
    ],
)
def test_probabilities(miner, chances, is_hard):
    assert Inference(lambda text: {"p": json.loads(text)}, miner, json.dumps, lambda out: out["p"])(chances) == (
        chances,
        is_hard,
    )


@pytest.mark.parametrize(
    ("miner", "output"),
    [
        ("ibt", [0.5, 0.5]),
        ("cross_entropy", [[0, 0, 9, 9, 0.5, 1]]),
        ("ibt", 3.2),
        ("ibt", "cat"),
        ("threshold", [[2.5, -1, 0.3, 4, 0.2, 1.7]]),
    ],
)
def test_a_miner_that_does_not_fit(miner, output):
    with pytest.raises(ConfigError, match=r"miner=|postprocess"):
        Inference(lambda example: output, miner)(None)


def test_hard_rows_come_back_through_the_inbox(cli, few_flights, flights, runs, tmp_path):
    cli(*few_flights, "trainer.rounds=5", "publishing=registry", "model.name=m")
    new = flights[1::10].reset_index(drop=True)
    new.drop(columns="late").to_csv(tmp_path / "new.csv", index=False)
    settings = ["task=predict", "task.model=models:/m@champion", "task.input=new.csv", "miner=threshold"]
    for _ in range(2):
        cli(*settings, "miner.threshold=0.7", "task.hard_folder=inbox")
    predicted = pd.read_csv(tmp_path / "predictions.csv")
    assert list(predicted.is_hard) == list(predicted.probability_1.between(0.3, 0.7))
    one_row = Inference(framework.load("models:/m/1", storage_url=runs.url), {"type": "threshold", "threshold": 0.7})
    assert [one_row(new[n : n + 1])[1] for n in range(20)] == list(predicted.is_hard[:20])
    [file] = (tmp_path / "inbox").iterdir()
    loop = ["task=incremental", "model.name=m", "task.inbox=inbox", "task.settle_seconds=0", "task.format=json"]
    assert cli(*loop).json["status"] == "waiting"
    hard = pd.read_csv(file)
    assert list(hard.sched_dep_time) == list(new.sched_dep_time[predicted.is_hard])
    hard.assign(late=new.late[predicted.is_hard].to_numpy()).to_csv(file, index=False)
    assert cli(*loop).json["batches"] == [file.name]
    assert "does not take class probabilities" in cli(*settings, "miner=ibt", code=2).err


def test_a_regressor_has_no_hard_rows(cli, few_flights):
    cli(*few_flights, "data.label=distance", "run.name=a", "trainer.rounds=1")
    assert "is for regression" in cli("task=predict", "run.name=a", "task.input=x.csv", "miner=threshold", code=2).err


def test_a_detectors_results(cli, tmp_path):
    boxes = [
        {"image_id": image, "score": score, "bbox": [0, 0, 1, 1]} for image, score in [(9, 0.2), (4, 0.9), (9, 0.4)]
    ]
    (tmp_path / "results.json").write_text(json.dumps(boxes))
    (tmp_path / "all.json").write_text(json.dumps({"images": [{"id": 1}, {"id": 4}, {"id": 9}]}))
    settings = ["task=mine", "task.input=results.json", "miner=threshold"]
    cli(*settings)
    assert pd.read_csv(tmp_path / "hard.csv").values.tolist() == [[9, True], [4, False]]
    cli(*settings, "task.images=all.json")
    assert pd.read_csv(tmp_path / "hard.csv").values.tolist() == [[1, True], [4, False], [9, True]]
    assert "does not take a detector's boxes" in cli(*settings[:2], "miner=cross_entropy", code=2).err
    (tmp_path / "results.json").write_text('[{"image_id": 1}]')
    assert "entry 1 of" in cli(*settings, code=2).err
