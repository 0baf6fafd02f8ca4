"""The hook that stores the model in the run's folder."""

from pydantic import PositiveInt

from framework.contracts import Hook, ModelFiles, Run, Stage
from framework.contracts.model import SCHEMA_FILE
from framework.models.model_files import Header, has_usual_name, schema_first
from framework.runs import layout
from framework.runs.ledger import Ledger


class Export(Hook):
    """Writes `model/` when the run finishes. With `every_n_steps` it also keeps it current until then."""

    stage = Stage.SAVE

    def __init__(self, every_n_steps: PositiveInt | None = None) -> None:
        self._steps = every_n_steps
        self._exported: tuple[int, bool] | None = None
        self._stored_names: set[str] | None = None

    def has_work(self, run: Run) -> bool:
        return not run.folder.files(layout.MODEL)

    def after_step(self, run: Run) -> None:
        if self._steps and run.step % self._steps == 0:
            self._export(run)

    def after_run(self, run: Run) -> None:
        if run.status == "finished" or (run.status == "interrupted" and self._steps and run.step):
            self._export(run)

    def _export(self, run: Run) -> None:
        moment = (run.best_step or run.step, run.result.stopped_early)  # a trainer may finish its model when it stops
        if moment == self._exported:
            return
        files = schema_first(run.export())
        # First, since once the new schema is stored, nothing would tell a later attempt of them.
        if leftovers := self._leftovers(run, files):
            run.discard(map(_in_model_folder, leftovers))
        run.store(files.renamed(_in_model_folder))
        self._exported = moment

    def _leftovers(self, run: Run, files: ModelFiles) -> set[str]:
        """The files of earlier exports that this one lacks, such as the shards of weights that were cut otherwise."""
        if self._stored_names is None:
            self._stored_names = _of_earlier_attempts(run, files)
        leftovers = self._stored_names - set(files)
        self._stored_names = set(files)
        return leftovers


def _of_earlier_attempts(run: Run, files: ModelFiles) -> set[str]:
    """The files in `model/` that earlier attempts have exported. Exports with the usual names never differ in them."""
    if run.attempt == 1:
        return set()
    names = set(Ledger.latest(run.folder).model_hashes)
    if all(map(has_usual_name, files)):
        header = Header.of(run.folder.get(_in_model_folder(SCHEMA_FILE)))
        return names if header and header.listed is not None else set()
    return names


def _in_model_folder(name: str) -> str:
    return f"{layout.MODEL}/{name}"
