"""Splits by entity, by time and into folds, beside scikit-learn's."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, TimeSeriesSplit, train_test_split

from framework import DataSettings
from framework.data import split
from framework.data.sides import Keys, sides_of

TABLE = ["data.train=t.csv", "data.label=left", "data.id=visit", "trainer.rounds=20", "task.format=json"]


def hashes(values):
    return split.combine([np.asarray(values, np.uint64)])


def folds_of(keys, count, **settings):
    return [sides_of(DataSettings(folds=count, fold=fold, **settings), keys) for fold in range(1, count + 1)]


def test_a_split_by_entity_takes_the_leak_out_of_the_score(cli, runs, visits, tmp_path):
    visits.to_csv(tmp_path / "t.csv", index=False)
    settings = [*TABLE, "trainer.params.eval_metric=auc"]
    assert cli(*settings).json["metrics"]["valid/auc"] > 0.9
    assert cli(*settings, "data.split_by=customer", "run.name=a").json["metrics"]["valid/auc"] < 0.7
    assert json.loads(runs.get("a/model/schema.json"))["columns"] == ["day", "height", "spent"]


def test_an_entity_keeps_its_side_as_the_table_grows_or_is_saved_otherwise(held_out, visits):
    def customers(frame):
        held = frame.visit.isin(held_out(frame, split_by="Customer")[0])
        assert set(frame.customer[held]).isdisjoint(frame.customer[~held])
        return set(frame.customer[held])

    everyone = customers(visits)
    assert 15 < len(everyone) < 45
    assert customers(visits[:400]) == everyone & set(visits.customer[:400])
    assert customers(visits[::-1].astype({"customer": float})) == everyone


def test_the_latest_rows_are_those_of_an_unshuffled_split(held_out, visits):
    visits["day"] = np.random.default_rng(1).permutation(1500) + 1_700_000_000  # a float32 would merge these
    _, expected = train_test_split(visits.sort_values("day"), test_size=0.2, shuffle=False)
    assert held_out(visits, split="time", time="day")[0] == set(expected.visit)


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%Y%m%d", "%d %b %Y"])
def test_the_rows_of_one_day_stay_together_in_any_order_and_spelling(held_out, visits, spelling):
    saved = visits.assign(day=visits.day.dt.strftime(spelling)).sample(frac=1, random_state=len(spelling))
    found, facts = held_out(saved, split="time", time="day", drop=["day"])
    shares = {day: (visits.day >= day).mean() for day in visits.day.unique()}
    first_day = min(shares, key=lambda day: abs(shares[day] - 0.2))
    assert found == set(visits.visit[visits.day >= first_day])
    assert "day" not in facts["date_columns"] + facts["numeric_columns"]


def test_times_in_several_zones_are_ordered_by_their_moment(held_out, visits):
    moments = pd.date_range("2024-01-01", periods=1500, freq="min", tz="UTC")
    visits["day"] = [moment.tz_convert(["+09:00", "-05:00"][n % 2]).isoformat() for n, moment in enumerate(moments)]
    assert held_out(visits, split="time", time="day")[0] == set(visits.visit[1200:])


@pytest.mark.parametrize("settings", [{"split": "time", "time": "day"}, {"split": "last"}])
def test_entities_are_held_out_whole_by_their_latest_row(held_out, visits, settings):
    visits["day"] = np.arange(1500)
    held = visits.visit.isin(held_out(visits, split_by="customer", **settings)[0])
    latest = visits.groupby("customer").day.transform("max")
    assert latest[held].min() > latest[~held].max()
    assert held.mean() == pytest.approx(0.2, abs=0.01)


@pytest.mark.parametrize("sizes", [(97, 3, 20), (490, 10), (7, 7, 7, 5)])
def test_folds_have_the_class_counts_of_stratified_k_fold(sizes):
    classes = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    ours = folds_of(Keys(hashes(np.arange(len(classes)) % 40), classes=classes), 3)
    theirs = [valid for _, valid in StratifiedKFold(3).split(classes, classes)]
    for number in range(len(sizes)):
        counts = [
            sorted((classes[rows] == number).sum() for rows in each) for each in ([f.valid for f in ours], theirs)
        ]
        assert counts[0] == counts[1]
    assert (np.sum([fold.valid for fold in ours], axis=0) == 1).all()
    assert all((fold.train == ~fold.valid).all() for fold in ours)


@pytest.mark.parametrize("label_follows_entity", [True, False])
def test_folds_of_entities_are_as_even_as_stratified_group_k_fold(label_follows_entity):
    random = np.random.default_rng(0)
    entities = np.repeat(np.arange(300), random.geometric(0.15, 300))
    draws = random.random(300)[entities] if label_follows_entity else random.random(len(entities))
    classes = np.digitize(draws, [0.05, 0.3])
    ours = [fold.valid for fold in folds_of(Keys(hashes(range(len(entities))), hashes(entities), None, classes), 5)]
    theirs = [valid for _, valid in StratifiedGroupKFold(5).split(classes, classes, entities)]

    def unevenness(folds):
        return (np.array([np.bincount(classes[rows]) for rows in folds]) / np.bincount(classes)).std(axis=0).max()

    assert unevenness(ours) < unevenness(theirs) + 0.01
    assert sum(len(set(entities[rows])) for rows in ours) == 300


def test_folds_by_time_are_those_of_time_series_split():
    times = np.random.default_rng(0).permutation(103).astype(float)
    ours = folds_of(Keys(hashes(range(103)), times=times), 4, split="time", time="t")
    for fold, (train, valid) in zip(ours, TimeSeriesSplit(4).split(times), strict=True):
        assert (sorted(times[fold.train]), sorted(times[fold.valid])) == (list(train), list(valid))


def test_a_fold_follows_the_seed_and_not_the_order_of_the_rows(held_out, visits):
    found, _ = held_out(visits, folds=4, fold=2)
    assert held_out(visits[::-1], folds=4, fold=2)[0] == found
    assert len(held_out(visits, folds=4, fold=2, seed=1)[0] & found) < len(found) / 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("data.split_by=custmer", "Did you mean 'customer'"),
        ("data.split_by=left", "names the label"),
        ("data.split_by=gaps", "'gaps' is empty in 1 of 1,500 rows"),
        ("data.split_by=same", "rows with one value of 'same' stay together"),
        ("data.split_by=customer data.group=day", "would tear groups apart"),
        ("data.split=time", "Add data.time="),
        ("data.split=time data.time=when", "no column 'when'"),
        ("data.split=time data.time=visit", "no order in time"),
        ("data.split=time data.time=gaps", "'gaps' is empty"),
        ("data.split=time data.time=same", "leaves no validation rows"),
        ("data.id=key", "no column 'key'"),
        ("data.id=gaps", "'gaps' is empty"),
        ("data.fold=6 data.folds=5", "must be one of data.folds"),
        ("task=cv task.folds=1", "task.folds is 1"),
        ("task=cv task.folds=200 data.split_by=customer", "do not fill 200 folds"),
        ("task=cv task.folds=60 data.split=time data.time=day", "do not fill 60 folds"),
        ("task=cv data.valid=t.csv", "Give it as data.test"),
    ],
)
def test_a_split_that_cannot_be_made_stores_nothing(cli, runs, visits, tmp_path, settings, message):
    visits.assign(same=1, gaps=[None, *range(1499)]).to_csv(tmp_path / "t.csv", index=False)
    assert message in cli(*TABLE, *settings.split(), code=2).err
    assert not runs.files()


@pytest.mark.parametrize("settings", ["data.split_by=customer", "data.split=time data.time=day data.drop=[day]"])
def test_the_column_of_the_split_is_part_of_the_identity(cli, visits, tmp_path, settings):
    visits.to_csv(tmp_path / "t.csv", index=False)
    cli(*TABLE, *settings.split(), "run.name=a")
    visits.assign(customer=visits.customer + 1, day=visits.day[::-1].to_numpy()).to_csv(tmp_path / "t.csv", index=False)
    assert "data.train: was" in cli(*TABLE, *settings.split(), "run.name=a", code=2).err


def test_a_column_that_two_settings_spell_differently_is_no_feature(held_out, visits):
    found, facts = held_out(visits, split_by="Customer", text_columns=["customer"])
    assert found == held_out(visits, split_by="customer")[0]
    assert not facts["category_columns"]


def test_a_base_model_with_another_split_gets_a_warning(cli, visits, tmp_path):
    visits.to_csv(tmp_path / "t.csv", index=False)
    cli(*TABLE, "run.name=base")
    on = [*TABLE, "trainer.base_model=base", "trainer.rounds=1"]
    assert "was not split as" not in cli(*on).err
    for settings in (["task=cv", "task.folds=2"], ["data.split=time", "data.time=day"], ["data.seed=1"]):
        assert "was not split as" in cli(*on, *settings).err


def test_an_entity_in_two_spellings_gets_a_warning(cli, visits, tmp_path):
    visits.assign(customer=["Acme", *visits.customer[2:], "ACME"]).to_csv(tmp_path / "t.csv", index=False)
    assert "'customer' has both 'Acme' and 'ACME'" in cli(*TABLE, "data.split_by=customer").err


def test_settings_that_leave_a_leak_get_a_warning(cli, visits, tmp_path):
    visits[:1000].to_csv(tmp_path / "t.csv", index=False)
    visits[1000:].to_csv(tmp_path / "v.csv", index=False)
    err = cli(*TABLE, "data.split_by=customer", "data.test=v.csv", "data.time=day").err
    known = visits.customer[1000:].isin(visits.customer[:1000]).sum()
    assert f"data.test: {known} of its 500 rows have a 'customer' that data.train has too" in err
    assert "data.time has no effect" in err
    assert "data.seed has no effect" in cli(*TABLE, "data.split=time", "data.time=day", "data.seed=3").err


@pytest.mark.parametrize("setting", ["data.split_by=a", "data.test=a.csv", "model.threshold=0.2", "task=cv"])
def test_a_trainer_of_images_refuses_what_it_cannot_apply(cli, runs, few_digits, setting):
    assert "is for trainers that read a table" in cli(*few_digits, setting, code=2).err
    assert not runs.files()


class TestTheGate:
    @pytest.fixture
    def publish(self, cli, tmp_path):
        def publish(frame, *settings):
            frame.to_csv(tmp_path / "t.csv", index=False)
            done = cli(*TABLE, "publishing=registry", *settings)
            return done.json["published"]["registry"]["gate"], done.err

        return publish

    def test_it_scores_only_entities_that_neither_model_has_seen(self, publish, held_out, visits):
        publish(visits, "data.split_by=customer")
        gate, err = publish(visits, "data.split_by=customer", "data.seed=1")
        first, second = (held_out(visits, split_by="customer", seed=seed)[0] for seed in (0, 1))
        assert gate["rows"] == len(first & second) < len(second)
        assert "split another way" not in err

    def test_it_scores_only_rows_after_the_champions_training(self, publish, held_out, visits):
        by_time = ["data.split=time", "data.time=day"]
        publish(visits, *by_time, "data.valid_fraction=0.1")
        gate, err = publish(visits, *by_time, "data.valid_fraction=0.4")
        assert gate["rows"] == len(held_out(visits, split="time", time="day", valid_fraction=0.1)[0])
        assert "split another way" not in err

    def test_it_scores_only_entities_that_began_after_the_champions_training(self, publish, held_out, visits):
        visits["day"] = np.arange(1500)
        visits.loc[1400:, "customer"] = 1000 + visits.day[1400:] // 10
        settings = ["data.split_by=customer", "data.split=time", "data.time=day"]
        publish(visits[:1000], *settings)
        gate, _ = publish(visits, *settings)
        assert len(held_out(visits, split_by="customer", split="time", time="day")[0]) > 250
        assert gate["rows"] == 100

    @pytest.mark.parametrize("split", ["data.split=last", "data.split=time data.time=day"])
    def test_it_warns_if_the_latest_entities_were_trained_on_before(self, publish, visits, split):
        visits["day"] = np.arange(1500)
        publish(visits[:1000], "data.split_by=customer", *split.split())
        assert "may have trained on the gate's rows" in publish(visits, "data.split_by=customer", *split.split())[1]

    def test_it_warns_of_a_champion_that_knows_the_entities(self, publish, visits):
        publish(visits)
        assert "trained on rows with the same 'customer'" in publish(visits, "data.split_by=customer")[1]
