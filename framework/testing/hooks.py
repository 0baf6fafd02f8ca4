import json
from collections.abc import Sequence
from pathlib import Path

from framework.testing.trial import Trial, expect

_SHORT_RUN = ("trainer.rounds=8", "trainer.params.max_depth=2")


class HookContract:
    """What every hook must do. Subclass it as `Test...`, with a pytest fixture `settings`.

    The fixture gives the overrides that turn the hook on. They follow `training`, which chooses a short run.
    """

    training: Sequence[str] = _SHORT_RUN

    def test_it_survives_a_resume(self, settings: Sequence[str], tmp_path: Path) -> None:
        trial = Trial(tmp_path, [*self.training, *settings])
        unbroken, job = trial.run("unbroken")
        expected = json.dumps({name: hook.state_dict() for name, hook in job.hooks.items()})
        failed, _ = trial.run("broken", fail_at=3)
        expect(failed.run.status, "failed", "The run must be at least 3 steps long.")
        resumed, job = trial.run("broken")
        states = json.dumps({name: hook.state_dict() for name, hook in job.hooks.items()})
        expect(states, expected, "`load_state_dict` must restore all that `state_dict` gives.")
        expect(dict(resumed.files), dict(unbroken.files), "A hook must not make the model depend on resumes.")

    def test_it_declares_its_effect_on_the_model(self, settings: Sequence[str], tmp_path: Path) -> None:
        hooked, job = Trial(tmp_path, [*self.training, *settings]).run("with")
        if not any(hook.identity() for hook in job.hooks.values()):
            plain, _ = Trial(tmp_path, self.training).run("without")
            expect(dict(hooked.files), dict(plain.files), "A hook that changes the model must say so in `identity`.")

    def test_a_finished_run_is_left_alone(self, settings: Sequence[str], tmp_path: Path) -> None:
        trial = Trial(tmp_path, [*self.training, *settings])
        folder = trial.run("a")[0].run.folder
        before = folder.files()
        expect(trial.run("a")[0].has_opened, False, "`has_work` must be False once the hook's work is done.")
        expect(folder.files(), before, "`check` and `has_work` must not write.")
