"""The hook that stores a run's report."""

import logging
from typing import Any

from framework.contracts import Hook, Run
from framework.contracts.facts import Facts
from framework.core import records
from framework.core.errors import ConfigError
from framework.runs import layout
from framework.storage import Storage

log = logging.getLogger(__name__)


class Report(Hook):
    """Stores `report.html` when the run finishes."""

    def after_run(self, run: Run) -> None:
        from framework.publishing.report.pages import recent_attempts, run_page
        from framework.publishing.report.samples import sample_grids
        from framework.runs import status
        from framework.runs.ledger import Ledger

        if run.status != "finished":
            return
        found = _insights(run) | {"step": run.step}
        described = (status.describe(run.folder) or {}) | vars(run.result)
        # The newest grids may not be synced yet, and those of earlier attempts may not be on this disk.
        samples = sample_grids(run.folder / layout.OUTPUT, Storage().open(str(run.output_dir)))
        attempts = recent_attempts(run.folder)
        page = run_page(described, Ledger.latest(run.folder), run.settings, run.history, found, samples, attempts)
        run.store({layout.INSIGHTS: records.encode(found), layout.REPORT: page.encode(errors="replace")})


def _insights(run: Run) -> dict[str, Any]:
    """The report's figures about the model. Empty for a model that does not score rows."""
    import pyarrow as pa

    from framework.publishing.report.insights import insights

    facts = Facts.of(run.plan.facts)
    if not (facts.problem and facts.can_score):
        return {}
    pa.system_memory_pool().release_unused()  # what training has freed, before a second copy of the model is loaded
    try:
        return insights(run.model(), run.plan.held_out, facts.validation_rows or 0)
    except (ConfigError, ValueError, IndexError) as error:  # the input has gone or changed since it was read
        log.warning("The report leaves out its figures about the model: %s", error)
        return {}
