from pydantic import PositiveInt

from framework.contracts import Hook, Run, Stage


class Export(Hook):
    """Writes `model/` when the run finishes. With `every_n_steps` it also keeps it current until then."""

    stage = Stage.SAVE

    def __init__(self, every_n_steps: PositiveInt | None = None) -> None:
        self._steps = every_n_steps
        self._exported: tuple[int, bool] | None = None

    def has_work(self, run: Run) -> bool:
        return not run.folder.files("model")

    def after_step(self, run: Run) -> None:
        if self._steps and run.step % self._steps == 0:
            self._export(run)

    def after_run(self, run: Run) -> None:
        if run.status == "finished" or (run.status == "interrupted" and self._steps and run.step):
            self._export(run)

    def _export(self, run: Run) -> None:
        moment = run.best_step or run.step, run.result.stopped_early  # a trainer may finish its model when it stops
        if moment != self._exported:
            # The schema goes first, so that whoever finds a model can also read it.
            files = sorted(run.export().items(), key=lambda file: file[0] != "schema.json")
            run.store({f"model/{name}": content for name, content in files})
            self._exported = moment
