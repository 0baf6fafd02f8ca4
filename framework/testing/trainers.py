"""The contract suite for trainers."""

import inspect
from collections.abc import Sequence
from pathlib import Path

from framework.contracts import ModelFiles
from framework.contracts.facts import Facts
from framework.contracts.model import SCHEMA_FILE
from framework.models.model_files import with_names_listed
from framework.models.reference import load_files, resolve
from framework.testing.fresh import run_afresh
from framework.testing.trial import Trial, expect


class TrainerContract:
    """What every trainer must do. Subclass it as `Test...`, with a pytest fixture `settings`.

    The fixture gives the overrides that choose the trainer and its data, for a short run of at least 8 steps.
    """

    def test_a_resume_is_exact(self, settings: Sequence[str], tmp_path: Path) -> None:
        trial = Trial(tmp_path, settings)
        unbroken, _ = trial.run("unbroken")
        plan = unbroken.run.plan
        expect(unbroken.steps, list(range(1, plan.total_steps + 1)), "Each planned step must be reported once.")
        reported = {name for metrics in unbroken.run.history for name in metrics}
        expect(set(plan.metrics) - reported, set(), "Each planned metric must be reported.")
        trial.run("broken", fail_at=3)
        _, job = trial.run("broken", fail_at=7)
        resumed = run_afresh(trial, "broken", job, type(self))
        expect(resumed.steps, unbroken.steps[6:], "A resume must go on from its checkpoint.")
        expect(resumed.history, unbroken.run.history, "A resume must give the metrics of an unbroken run.")
        expect(resumed.files, dict(unbroken.files), "A resume must give the model of an unbroken run.")

    def test_it_stops_and_exports_the_best_step(self, settings: Sequence[str], tmp_path: Path) -> None:
        trial = Trial(tmp_path, settings)
        first, _ = trial.run("a", best_at=2, fail_at=5)
        second, job = trial.run("a", stop_at=6)
        expect(second.steps, [5, 6], "Training must end when `step_done` returns False.")
        expect(dict(second.files), dict(first.best_files), "The best step's model must be the one exported.")
        saved = with_names_listed(resolve(f"{second.run.url}@2", job.storage, "checkpoint"))
        expect(dict(saved), dict(first.best_files), "A checkpoint must export as the model of its step.")

    def test_the_export_scores_rows_and_can_be_continued(self, settings: Sequence[str], tmp_path: Path) -> None:
        import numpy as np

        trial = Trial(tmp_path, settings)
        base, job = trial.run("base", stop_at=4)
        files = ModelFiles(base.files)
        expect(SCHEMA_FILE in files, True, f"An export must have a {SCHEMA_FILE} that names its trainer.")
        held_out = base.run.plan.held_out
        model = load_files(files) if Facts.of(base.run.plan.facts).can_score else None
        if model and held_out:
            rows = next(batch for batch in held_out() if len(batch) > 1)
            scores = model.scores(rows)
            shape = (len(rows), len(model.classes)) if model.classes else (len(rows),)
            expect(scores.shape, shape, "A model must give one score a row, or one a row and class.")
            alone = model.scores(rows[1:2])
            expect(np.allclose(alone, scores[1:2], atol=1e-5), True, "A row's score must not depend on the others.")
        if not model and "base_model" not in inspect.signature(type(job.trainer)).parameters:
            return  # a trainer that cannot load its own export need not go on from one either
        more, _ = trial.run("more", f"trainer.base_model={base.run.url}", stop_at=4)
        expect(more.files == base.files, False, "Training from `base_model` must go on from that model.")
