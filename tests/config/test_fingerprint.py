"""What a launched job compares with the settings that its command has composed."""

import pytest
from omegaconf import OmegaConf

from framework.config import sealing
from framework.config.fingerprint import Fingerprint
from framework.core.secrets import remember

SETTINGS = {"trainer": {"rounds": 1, "params": {}}, "data": {"drop": ["a", "b"]}, "vars": {"api_token": "first-4418"}}


def composed(settings, **job):
    config = OmegaConf.create({key: sealing.sealed(key, values) for key, values in settings.items()})
    return config, OmegaConf.create({"env_set": {}, "env_copy": [], **job})


@pytest.mark.parametrize(
    "edit",
    [
        {"trainer": {"rounds": 2, "params": {}}},
        {"trainer": {"rounds": "1", "params": {}}},
        {"trainer": {"rounds": 1}},
        {"data": {"drop": ["b", "a"]}},
        {"vars": {"api_token": "second-4418"}},
        {"vars": {}},
        {"run": {"name": None}},
    ],
)
def test_any_other_setting_is_noticed(edit):
    fingerprint = Fingerprint.of(*composed(SETTINGS))
    assert fingerprint.matches(*composed(SETTINGS))
    assert not fingerprint.matches(*composed(SETTINGS | edit))


@pytest.mark.parametrize("copied", [[], ["DEPTH"]])
def test_a_variable_counts_unless_it_is_the_machines_own(copied):
    first, second = (composed(SETTINGS, env_set={"DEPTH": value}, env_copy=copied) for value in "12")
    assert Fingerprint.of(*first).matches(*second) == bool(copied)


def test_it_tells_nothing_about_a_secret():
    first, second = (Fingerprint.of(*composed({"vars": {"db_password": f"hunter-221{n}"}})) for n in (1, 2))
    assert first.digest == second.digest
    assert "hunter" not in repr(first)


def test_a_secret_that_only_the_job_knows_is_no_difference():
    settings = {"vars": {"note": "known-later-6632"}}
    fingerprint = Fingerprint.of(*composed(settings))
    remember("known-later-6632")
    assert sealing.is_sealed(OmegaConf.to_container(composed(settings)[0]))
    assert fingerprint.matches(*composed(settings))


def test_nor_is_one_that_the_job_has_not_inherited(monkeypatch):
    fingerprint = Fingerprint.of(*composed(SETTINGS))
    monkeypatch.setattr(sealing, "_secrets", {})
    assert fingerprint.matches(*composed(SETTINGS))
