"""Components on two real workers, which cannot import them."""

import pytest

import framework
from devtools import stored
from tests.trainers.conftest import cluster, start_cluster  # noqa: F401

pytestmark = pytest.mark.slow


@pytest.fixture
def spread(train, cluster):  # noqa: F811
    return lambda name, *settings: train(name, *cluster, *settings).json


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ("data.weight=distance model.threshold=f1 trainer.objective.type=focal", "auc,f1"),
        ("data.label=origin data.drop=[dest,distance] trainer.objective.type=focal", "auc,f1,mlogloss"),
        ("data.group=dest", "map,ndcg@10"),
    ],
)
def test_metrics_cover_all_workers_rows(spread, flights, few_flights, tmp_path, settings, names):
    flights[3::20].to_parquet(tmp_path / "valid.parquet")
    chosen = [f"trainer.metrics=[{names}]", "data.valid=valid.parquet", "trainer.training_metrics=true"]
    done = spread("a", *chosen, *settings.split())
    model = framework.load(done["url"])
    for side, rows in (("valid", str(tmp_path / "valid.parquet")), ("train", few_flights[0].partition("=")[2])):
        evaluated = model.evaluate(rows)["metrics"]
        for name in names.split(","):
            assert done["metrics"][f"{side}/{name}"] == pytest.approx(evaluated[name], rel=1e-6), name


def test_each_worker_gets_its_own_rows_gradients(spread):
    common = ["data.weight=distance", "trainer.params.max_depth=2", "trainer.classifier_metrics=[auc]"]
    own, custom = spread("own", *common), spread("custom", *common, "trainer.objective.type=usual")
    assert list(own["metrics"]) == ["valid/auc", "valid/logloss"]
    assert custom["metrics"] == pytest.approx(own["metrics"], rel=1e-4)


@pytest.mark.parametrize("fraction", [0.05, 0.9])
def test_a_worker_without_rows_on_one_side(spread, flights, tmp_path, fraction):
    (tmp_path / "parts").mkdir()
    flights[::20].to_parquet(tmp_path / "parts/a.parquet")
    flights[:1].to_parquet(tmp_path / "parts/b.parquet")
    common = ["data.train=parts", "data.label=origin", "data.drop=[dest,distance]", "trainer.params.max_depth=2"]
    common += [f"data.valid_fraction={fraction}", "trainer.metrics=[auc]"]
    own, custom = spread("own", *common), spread("custom", *common, "trainer.objective.type=usual")
    assert custom["metrics"] == pytest.approx(own["metrics"], rel=1e-3)


def test_a_resume_is_exact(spread, runs):
    settings = ["trainer.objective.type=focal", "trainer.schedule={type: step, every: 2}", "trainer.metrics=[skill]"]
    settings += ["trainer.params.subsample=0.7", "trainer.params.colsample_bytree=0.7"]
    spread("unbroken", *settings)
    spread("a", *settings, "trainer.rounds=3")
    spread("a", *settings)
    assert stored.outcome(runs / "a") == stored.outcome(runs / "unbroken")
