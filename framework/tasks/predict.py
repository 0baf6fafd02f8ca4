"""`task=predict`."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from framework.contracts import Job, Source, Task
from framework.contracts.settings import Names
from framework.core import urls
from framework.core.annotations import InputUrl, OutputUrl
from framework.core.errors import ConfigError
from framework.models.reference import load_model
from framework.storage import Store

if TYPE_CHECKING:
    import pyarrow as pa

    from framework.models.output import Output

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
        explain: bool = False,
    ) -> None:
        urls.check_spelling(output, "task.output")
        urls.check_spelling(hard_folder or "", "task.hard_folder")
        self._model = model
        self._input = input
        self._output = output
        self._keep = keep
        self._explain = explain
        self.format = format
        self._hard_folder = hard_folder
        self._hard = 0

    def run(self, job: Job) -> dict[str, Any]:
        from framework.data.writer import write_table
        from framework.models.output import Output

        source = job.source(self._input, "task.input")
        output = job.storage.open(self._output)
        if _is_input(output, source):
            raise ConfigError("task.output is a file of task.input, which would be lost. Choose another.")
        if self._hard_folder and not job.miner:
            raise ConfigError("task.hard_folder needs a miner to pick the rows. Add miner=cross_entropy.")
        model = load_model(self._model, job.storage, "task.model")
        predictions = self._predictions(Output.of(model, job, self._keep, self._explain), source, job)
        rows = write_table(predictions, output, "task.output")
        for note in model.notes():
            log.warning("%s", note)
        hard = f" {self._hard:,} are hard." if job.miner else ""
        log.info("Wrote %s predictions to %s.%s", f"{rows:,}", output.url, hard)
        return {"output": output.url, "rows": rows, "hard": self._hard if job.miner else None, "notes": model.notes()}

    def _predictions(self, output: Output, source: Source, job: Job) -> Iterator[pa.Table]:
        from framework.data.model import read_as_written
        from framework.data.reader import naming
        from framework.models.mining.hard_rows import hard_rows
        from framework.models.output import IS_HARD

        folder = job.storage.open(self._hard_folder) if self._hard_folder else None
        sink = hard_rows(folder, output.model, job.data.decimal) if folder else nullcontext()
        with sink as write_hard:
            for rows in read_as_written(output.model, source):
                with naming(source):
                    table = output.table(rows)
                if output.miner:
                    self._hard += int(table[IS_HARD].to_numpy().sum())
                if write_hard:
                    write_hard(rows.filter(table[IS_HARD]))
                yield table


def _is_input(output: Store, source: Source) -> bool:
    """Whether the output exists and is read, under whatever name, as a file of the input."""
    from framework.data.files import find_files

    if output.size() is None:
        return False
    if output.is_local and source.place.is_local:
        return any(Path(output.path).samefile(file.path) for file in find_files(source))
    return output.url in (file.url for file in find_files(source))
