"""What a launched job compares with the settings that its command has composed."""

import pytest
from omegaconf import OmegaConf

from framework.config import sealing
from framework.config.fingerprint import Fingerprint
from framework.core.secrets import remember

SETTINGS = {"trainer": {"rounds": 1, "params": {}}, "data": {"drop": ["a", "b"]}}


def for_hydra(settings):
    return OmegaConf.create({key: sealing.sealed(key, values) for key, values in settings.items()})


@pytest.mark.parametrize(
    "edit",
    [
        {"trainer": {"rounds": 2, "params": {}}},
        {"trainer": {"rounds": "1", "params": {}}},
        {"trainer": {"rounds": 1}},
        {"data": {"drop": ["b", "a"]}},
        {"vars": {"new": None}},
    ],
)
def test_any_other_setting_is_noticed(edit):
    fingerprint = Fingerprint.of(for_hydra(SETTINGS))
    assert fingerprint.matches(for_hydra(SETTINGS))
    assert not fingerprint.matches(for_hydra(SETTINGS | edit))


def test_it_tells_nothing_about_a_secret():
    first, second = (for_hydra({"vars": {"db_password": word}}) for word in ("hunter-2211", "hunter-2212"))
    assert Fingerprint.of(first) == Fingerprint.of(second)


def test_a_secret_that_only_the_job_knows_is_no_difference():
    settings = {"vars": {"note": "known-later-6632"}}
    fingerprint = Fingerprint.of(for_hydra(settings))
    remember("known-later-6632")
    assert sealing.is_sealed(OmegaConf.to_container(for_hydra(settings)))
    assert fingerprint.matches(for_hydra(settings))
