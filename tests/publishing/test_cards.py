"""A card is true of its own model."""

import pytest

from devtools import stored
from framework import Release
from framework.models.versions.registered_model import RegisteredModel
from framework.publishing.card import make_card

REGISTRY = ["publishing=registry", "model.name=m"]
UNLOADABLE = {"schema.json": b'{"trainer": "not installed"}'}


def card_of(runs, number):
    return runs.get(f"models/m/{RegisteredModel(runs, 'm').version(number)['folder']}/README.md").decode()


def made(**fields):
    return make_card(Release("m", UNLOADABLE, **fields), "m", "models:/m/1", None, None)


def test_each_card_loads_its_own_version(train, runs):
    for number, rounds in enumerate((5, 15, 2), 1):
        train(f"r{rounds}", rounds, *REGISTRY)
        assert f"framework.load('models:/m/{number}')" in card_of(runs, number)


@pytest.mark.parametrize("is_later", [False, True])
def test_after_early_stopping_it_names_the_models_step(train, cli, runs, is_later):
    settings = ["trainer.params.eta=1", "hooks.early_stopping.patience=3"]
    done = train("a", 100, *settings, *(() if is_later else REGISTRY)).json
    if is_later:
        cli("task=publish", "task.model=runs/a", *REGISTRY)
    assert f"{done['step']} steps. The model and its metrics are those of step {done['best_step']}," in card_of(runs, 1)


def test_a_copied_image_model_is_not_called_tabular(cli, few_digits, runs, tmp_path):
    cli(*few_digits, "trainer.epochs=1", "run.name=a")
    for name, content in stored.everything(runs / "a/model").items():
        stored.local(tmp_path / "copy").put(name, content)
    cli("task=publish", "task.model=copy", *REGISTRY)
    assert "pipeline_tag: image-classification" in card_of(runs, 1)
    assert 'predict("images")' in card_of(runs, 1)


@pytest.mark.parametrize("facts", [{"problem": "multiclass"}, {"input": "images"}])
def test_a_task_that_nothing_shows_is_not_claimed(facts):
    assert "pipeline_tag: other" in made(facts=facts)


def test_only_the_settings_that_applied_are_listed():
    settings = {"trainer": {"config": "resnet.py", "batch_size": 64}}
    assert "batch_size | 8 |" in made(settings=settings, facts={"settings": {"batch_size": 8}})
    assert "batch_size" not in made(settings=settings)


def test_a_setting_is_hidden_by_its_value():
    model = {"drop_path": 0.1, "profile": "small", "weights": "secret.pth", "init": [{"from": "/home/secret"}]}
    card = made(settings={"trainer": {"model": model, "server": "secret:8786"}})
    assert "model.drop_path | 0.1" in card
    assert "model.profile | small" in card
    assert "secret" not in card
