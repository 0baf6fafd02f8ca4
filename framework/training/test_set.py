"""Scores a finished run's exported model on `data.test`.

The test rows are no part of the run's identity. So a finished run can be given others, and trains no step for them.
"""

from framework.contracts import Release
from framework.contracts.facts import Facts
from framework.training.live_run import LiveRun


def is_unscored(run: LiveRun) -> bool:
    """Whether the job has test rows other than those that the finished run was scored on."""
    return bool(run.plan.test) and Facts.of(run.plan.facts).test_digest != Facts.of(run.ledger.facts).test_digest


def score(run: LiveRun) -> None:
    """Add the exported model's metrics on the test rows to the run's result."""
    if not run.plan.test or run.status != "finished":
        return
    from framework.models import scoring
    from framework.publishing.gate_metrics import GateMetrics, reported_names

    model = run.model()
    # As the gate measures, so that a metric which the steps report is among them, with the same meaning.
    release = Release(run.name, metrics=run.result.metrics, facts=run.plan.facts, settings=run.settings)
    figures = GateMetrics(release, model).measure(scoring.score(model, run.plan.test()), set(reported_names(release)))
    run.record_test(figures["metrics"])
