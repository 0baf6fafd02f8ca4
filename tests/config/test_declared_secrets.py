"""A parameter annotated as a secret is hidden, whatever it is called."""

import pytest
import yaml
from pydantic import SecretStr

from framework import HOOKS, Hook
from framework.config import Composer

PLUGIN = """
import logging
from dataclasses import dataclass
from pydantic import SecretStr
from framework import HOOKS, TRAINERS, Hook
from framework.trainers.xgboost.trainer import XGBoostTrainer

print("imported")

@dataclass
class Door:
    street: str
    knock: SecretStr

@HOOKS.register_module("pager")
class Pager(Hook):
    def __init__(self, route: SecretStr, pin: SecretStr | None, doors: list[Door], extra: dict[str, SecretStr]):
        self.route = route

    def after_task(self, *_):
        logging.getLogger("pager").warning("Paging %s", self.route.get_secret_value())

@TRAINERS.register_module("licensed")
class Licensed(XGBoostTrainer):
    def __init__(self, licence: SecretStr, seat: SecretStr, **settings):
        super().__init__(**settings)
"""
SETTINGS = {
    "custom_imports": ["paging"],
    "trainer": {"type": "licensed", "rounds": 2, "licence": "open-sesame", "seat": "q~z"},
    "hooks": {
        "pager": {
            "type": "pager",
            "route": "https://pager.invalid/quiet-otter?team=a",
            "pin": "z~q",
            "doors": [{"street": "high-street", "knock": "shave-haircut"}],
            "extra": {"first": "two-bits"},
        }
    },
}
SECRETS = ["open-sesame", "q~z", "quiet-otter", "z~q", "shave-haircut", "two-bits"]


@pytest.fixture
def paging(command, tmp_path):
    (tmp_path / "paging.py").write_text(PLUGIN)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/config.yaml").write_text(yaml.safe_dump(SETTINGS))
    return lambda *arguments, **options: command("--config-dir", "mine", *arguments, **options)


def leaks(text):
    return [secret for secret in SECRETS if secret in text]


def test_cfg_job_masks_them_and_prints_only_yaml(paging):
    shown = paging("--cfg", "job").out
    assert not leaks(shown)
    assert yaml.safe_load(shown)["hooks"]["pager"]["doors"] == [{"street": "high-street", "knock": "***"}]


def test_no_log_or_stored_file_holds_them(paging, tmp_path):
    done = paging("run.name=a", "publishing=registry", "model.name=m")
    assert "Paging ***" in done.err
    assert not leaks(done.out + done.err)
    stored = [path for path in (tmp_path / "runs").rglob("*") if path.is_file()]
    assert {"config.yaml", "report.html", "README.md"} <= {path.name for path in stored}
    assert [(path, found) for path in stored if (found := leaks(path.read_text("latin-1")))] == []


def test_an_error_does_not_quote_them(paging):
    done = paging("hooks.pager.doors=[{knock:shave-haircut}]", code=2)
    assert "hooks.pager.doors is [{'knock': '***'}]" in done.err


@pytest.mark.parametrize("text", ["007", "a,b", "true", '{"id": 1}'])
def test_they_are_taken_as_typed(monkeypatch, text):
    class Pager(Hook):
        def __init__(self, route: SecretStr): ...

    monkeypatch.setattr(HOOKS, "_module_dict", {"pager": Pager})
    [job], _ = Composer().jobs(["hooks.p.type=pager", f"hooks.p.route={text}"], True)
    assert job.config["hooks"]["p"]["route"] == text
