import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

from framework.contracts import Job, Model, Source, Task
from framework.errors import ConfigError
from framework.models.reference import load_files, resolve
from framework.settings import Names

if TYPE_CHECKING:
    import pyarrow as pa

log = logging.getLogger(__name__)


class Predict(Task):
    """Writes predictions in input order, a batch at a time."""

    def __init__(
        self,
        model: str,
        input: str,
        output: str = "predictions.csv",
        keep: Names = (),
        format: Literal["table", "json"] = "table",
    ) -> None:
        self._model, self._input, self._output, self._keep, self.format = model, input, output, keep, format

    def run(self, job: Job) -> dict[str, Any]:
        from framework.data.writer import write_table

        source, output = job.source(self._input, "task.input"), job.storage.open(self._output)
        if output.url == source.place.url:
            raise ConfigError("task.output is the same file as task.input, which would be lost. Choose another.")
        model = load_files(resolve(self._model, job.storage, "task.model"))
        rows = write_table(self._predictions(model, source), output, "task.output")
        for note in model.notes():
            log.warning("%s", note)
        log.info("Wrote %s predictions to %s.", f"{rows:,}", output.url)
        return {"output": output.url, "rows": rows, "notes": model.notes()}

    def _predictions(self, model: Model, source: Source) -> Iterator["pa.Table"]:
        import pyarrow as pa

        from framework.data.columns import require
        from framework.models.scoring import prediction_columns

        keep = list(dict.fromkeys(filter(None, [model.row_name, *self._keep])))
        for rows in model.read(source):
            predicted = prediction_columns(model, model.scores(rows))
            for name in keep:
                require(rows, name, "task.keep")
                if name in predicted:
                    raise ConfigError(f"task.keep: the output has a column '{name}' of its own. Leave that one out.")
            yield pa.table({name: rows[name] for name in keep} | predicted)
