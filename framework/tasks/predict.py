"""`task=predict`."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from framework.contracts import Job, Miner, Model, Source, Task
from framework.contracts.settings import Names
from framework.core import urls
from framework.core.annotations import InputUrl, OutputUrl
from framework.core.errors import ConfigError
from framework.models import thresholds
from framework.models.reference import load_model
from framework.storage import Store

if TYPE_CHECKING:
    import pyarrow as pa

log = logging.getLogger(__name__)


class Predict(Task):
    """Writes predictions in input order, a batch at a time."""

    def __init__(
        self,
        model: InputUrl,
        input: InputUrl,
        output: OutputUrl = "predictions.csv",
        keep: Names = (),
        hard_folder: OutputUrl | None = None,
        format: Literal["table", "json"] = "table",
    ) -> None:
        urls.check_spelling(output, "task.output")
        urls.check_spelling(hard_folder or "", "task.hard_folder")
        self._model = model
        self._input = input
        self._output = output
        self._keep = keep
        self.format = format
        self._hard_folder = hard_folder
        self._hard = 0

    def run(self, job: Job) -> dict[str, Any]:
        from framework.data.writer import write_table

        source = job.source(self._input, "task.input")
        output = job.storage.open(self._output)
        if _is_input(output, source):
            raise ConfigError("task.output is a file of task.input, which would be lost. Choose another.")
        if self._hard_folder and not job.miner:
            raise ConfigError("task.hard_folder needs a miner to pick the rows. Add miner=cross_entropy.")
        model = load_model(self._model, job.storage, "task.model")
        thresholds.override(model, job.model.threshold)
        model.id = job.data.id or model.id
        if job.miner and not model.classes:
            raise ConfigError(
                f"A miner needs class probabilities, and this model is for {model.problem}. Use miner=none."
            )
        rows = write_table(self._predictions(model, source, job), output, "task.output")
        for note in model.notes():
            log.warning("%s", note)
        hard = f" {self._hard:,} are hard." if job.miner else ""
        log.info("Wrote %s predictions to %s.%s", f"{rows:,}", output.url, hard)
        return {"output": output.url, "rows": rows, "hard": self._hard if job.miner else None, "notes": model.notes()}

    def _predictions(self, model: Model, source: Source, job: Job) -> Iterator[pa.Table]:
        from framework.data.model import read_as_written
        from framework.data.reader import naming
        from framework.models.mining.hard_rows import hard_rows

        sink = hard_rows(job.storage.open(self._hard_folder), model) if self._hard_folder else nullcontext()
        with sink as write_hard:
            for rows in read_as_written(model, source):
                with naming(source):
                    table = self._predict(model, rows, job.miner, job.data.id)
                if write_hard:
                    write_hard(rows.filter(table["is_hard"]))
                yield table

    def _predict(self, model: Model, rows: pa.Table, miner: Miner | None, given_id: str | None) -> pa.Table:
        import pyarrow as pa

        from framework.data.columns import require
        from framework.data.header import spelled_as
        from framework.models.ids import id_column
        from framework.models.mining.centring import centred
        from framework.models.scoring import prediction_columns

        scores = model.scores(rows)
        predicted = prediction_columns(model, scores)
        if miner:
            is_hard = miner.of_probabilities(centred(scores, model.threshold))
            predicted["is_hard"] = pa.array(is_hard, pa.bool_())
            self._hard += int(is_hard.sum())
        keep = list(dict.fromkeys(filter(None, [model.row_name, *self._keep])))
        rows = spelled_as(rows, [*keep, given_id])
        if given_id:
            require(rows, given_id, "data.id")
        for name in keep:
            require(rows, name, "task.keep")
            if name in predicted:
                raise ConfigError(f"task.keep: the output has a column '{name}' of its own. Leave that one out.")
        return pa.table(id_column(model, rows, predicted) | {name: rows[name] for name in keep} | predicted)


def _is_input(output: Store, source: Source) -> bool:
    """Whether the output exists and is read, under whatever name, as a file of the input."""
    from framework.data.files import find_files

    if output.size() is None:
        return False
    if output.is_local and source.place.is_local:
        return any(Path(output.path).samefile(file.path) for file in find_files(source))
    return output.url in (file.url for file in find_files(source))
