"""The contract suite for hooks."""

import inspect
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from framework.contracts import Job
from framework.core.errors import ConfigError
from framework.testing.fresh import run_afresh
from framework.testing.trial import Outcome, Trial, expect

_SHORT_RUN = ("trainer.rounds=8", "trainer.params.max_depth=2")


class HookContract:
    """What every hook must do. Subclass it as `Test...`, with a pytest fixture `settings`.

    The fixture gives the overrides that turn the hook on. They follow `training`, which chooses a short run.
    """

    training: Sequence[str] = _SHORT_RUN

    def test_it_survives_a_resume(self, settings: Sequence[str], tmp_path: Path) -> None:
        trial = Trial(tmp_path, [*self.training, *settings])
        unbroken = Outcome.of(*trial.run("unbroken"))
        failed, job = trial.run("broken", fail_at=3)
        expect(failed.run.status, "failed", "The run must be at least 3 steps long.")
        resumed = run_afresh(trial, "broken", job, type(self))
        expect(resumed.states, unbroken.states, "`load_state_dict` must restore all that `state_dict` gives.")
        expect(resumed.files, unbroken.files, "A hook must not make the model depend on resumes.")

    def test_it_declares_its_effect_on_the_model(self, settings: Sequence[str], tmp_path: Path) -> None:
        trial = Trial(tmp_path, [*self.training, *settings])
        plain = Trial(tmp_path, self.training)
        declared = _identities(trial.job())
        hooked, job = trial.run("with")
        expect(_identities(job), declared, "`identity` must depend on the hook's settings alone.")
        if declared:
            # Those with an identity stay, so that they excuse no other.
            usual = plain.job().config["hooks"]
            added = [name for name in job.hooks if job.config["hooks"][name] != usual.get(name)]
            without, _ = trial.run("without", *(f"hooks.{name}=null" for name in added if name not in declared))
        else:
            without, _ = plain.run("without")
        expect(dict(hooked.files), dict(without.files), "A hook that changes the model must say so in `identity`.")
        for name in declared:
            _check_each_setting(trial, job, name, hooked.files)
        if declared:
            run_afresh(trial, "with", job, type(self))  # it is refused if an identity differs there

    def test_a_finished_run_is_left_alone(self, settings: Sequence[str], tmp_path: Path) -> None:
        trial = Trial(tmp_path, [*self.training, *settings])
        folder = trial.run("a")[0].run.folder
        before = folder.files()
        expect(trial.run("a")[0].has_opened, False, "`has_work` must be False once the hook's work is done.")
        expect(folder.files(), before, "`check` and `has_work` must not write.")


def _identities(job: Job) -> dict[str, str]:
    """The hooks' identities that are not empty, as JSON, by the hook's name."""
    found = {name: hook.identity() for name, hook in job.hooks.items()}
    try:
        return {name: json.dumps(dict(values), sort_keys=True) for name, values in found.items() if values}
    except (TypeError, ValueError) as error:
        raise AssertionError(f"`identity` must give JSON values. {error}") from error


def _check_each_setting(trial: Trial, job: Job, name: str, model: Mapping[str, bytes]) -> None:
    """Another value must either be refused under the run's name, or give the same model."""
    for number, change in enumerate(_changes(job, name)):
        try:
            is_declared = _identities(trial.job(change)) != _identities(job)
            other = model if is_declared else trial.run(f"{name}-{number}", change)[0].files
        except Exception:  # a made-up value may be one that the hook does not take, such as a period of 0
            continue
        expect(dict(other), dict(model), f"{change} changes the model, so `identity` must cover that setting.")
        if is_declared:
            expect(_is_refused(trial, change), True, f"{change} changes `identity`, so the run must refuse it.")


def _changes(job: Job, name: str) -> Iterator[str]:
    """Overrides that each give one number or switch of a hook another value."""
    parameters = inspect.signature(type(job.hooks[name])).parameters
    values = {key: parameter.default for key, parameter in parameters.items()} | job.config["hooks"][name]
    for key, value in values.items():
        if isinstance(value, bool):
            yield f"hooks.{name}.{key}={json.dumps(not value)}"
        elif isinstance(value, int | float) and math.isfinite(value):
            others = {value + 1, value // 2 if isinstance(value, int) else value / 2} - {value}
            yield from (f"hooks.{name}.{key}={other}" for other in sorted(others))


def _is_refused(trial: Trial, change: str) -> bool:
    try:
        trial.run("with", change)
    except ConfigError:
        return True
    return False
