"""`tracking=mlflow`. MLflow is imported only when a run starts, so checking settings stays quick."""

import logging
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from framework import Hook, Run, StorageError

log = logging.getLogger("framework.mlflow")


class MLflow(Hook):
    """Logs settings, metrics and the model to one MLflow run, however many attempts training takes."""

    def __init__(self, tracking_uri: str = "sqlite:///mlflow.db", experiment: str = "Default") -> None:
        self._uri = tracking_uri
        self._experiment = experiment
        self._sending: Future[None] | None = None

    def check(self, run: Run) -> None:
        from framework_mlflow.tracker import Tracker

        with self._explained():
            self._tracker: Tracker = Tracker(self._uri, self._experiment, run)

    def has_work(self, run: Run) -> bool:
        return not self._tracker.is_finished

    def before_run(self, run: Run) -> None:
        self._thread = ThreadPoolExecutor(1)  # of its own, so that a slow server never holds up a checkpoint
        with self._explained():
            run.outcomes["mlflow_run_id"] = self._tracker.open()

    def after_checkpoint(self, run: Run) -> None:
        if not self._sending or self._sending.done():
            self._sending = self._thread.submit(self._try_sending, run, run.stored_step or 0)

    def after_run(self, run: Run) -> None:
        self._thread.shutdown()
        run.fence()
        with self._explained():
            self._tracker.log_metrics(run.stored_step or run.step)
            self._tracker.close()

    def _try_sending(self, run: Run, step: int) -> None:
        """Send the metrics up to a stored step. A failure only warns, since they are sent again later."""
        try:
            run.fence()
            self._tracker.log_metrics(step)
        except Exception as error:
            log.warning("MLflow lags behind (%s). Its metrics are sent again later.", error)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turn any error into a StorageError, which tells the user to run the same command again."""
        try:
            yield
        except Exception as error:
            raise StorageError(
                f"Could not log to MLflow at {self._uri}: {str(error)[:300]}. "
                "Check hooks.mlflow.tracking_uri, then run the same command again."
            ) from error
