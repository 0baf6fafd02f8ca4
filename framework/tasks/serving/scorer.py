"""Turns the body of a request into predictions, with one version of a model."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from threadpoolctl import ThreadpoolController

from framework.contracts.settings import Reading
from framework.data import images
from framework.data.header import key_of
from framework.data.model import TableModel
from framework.data.plain_cells import PlainEncoder
from framework.models.output import IS_HARD, Output
from framework.tasks.serving import bodies
from framework.tasks.serving.bodies import Body, Record
from framework.tasks.serving.tables import TableReader

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_NOTES = 60
_MOST_ROWS_ON_ONE_THREAD = 1000


@dataclass(frozen=True)
class Answer:
    """The outcome of one request."""

    predictions: list[Record]
    hard: list[Record]
    """The rows that the miner has flagged, as they were sent."""
    types: pa.Schema | None = None
    """Their columns, if they are no table of text, but images or libsvm's lists."""


class Scorer:
    """One version of a model, ready for requests. `reading` is how the job says to read tables.

    Only one of its methods may run at a time, since a model need not be safe for threads.
    """

    def __init__(self, output: Output, version: str, reading: Reading) -> None:
        self.model = output.model
        self.version = version
        self._output = output
        self._reader = TableReader(self.model, reading)
        self._plain = None if output.explains or self._reader.has_settings else PlainEncoder.of(self.model)
        self._openmp = ThreadpoolController().select(user_api="openmp")
        self._noted: list[str] = []
        self._noted_at = -math.inf
        if output.miner:  # one that does not suit the model is refused before any request
            classes = len(self.model.classes)
            output.values(np.full((1, classes), 1 / classes))

    def answer(self, body: Body) -> Answer:
        """Score a body as `task=predict` would score a file. Raises ConfigError for what is wrong with it."""
        records: Sequence[Record] = ()
        if self.model.row_name == images.PATH:
            batches = [bodies.images_in(body)]
        elif body.is_json:
            records = bodies.records_in(body, self._reader.columns)
            batches = self._reader.of_records(records) if records else []
        else:
            batches = self._reader.of_text(body)

        is_text = self.model.row_name != images.PATH and body.media_type not in bodies.LIBSVM
        answer = Answer([], [], None if is_text else batches[0].schema.remove_metadata())
        for rows in batches:
            with self._threads_for(len(rows)):
                table = self._output.table(rows)
            answer.predictions.extend(table.to_pylist())
            if self._output.miner:
                answer.hard.extend(rows.filter(table[IS_HARD]).to_pylist())
        # The reader has turned them into text, and a client looks for the id 7 that it sent, not for "7".
        carried = list(filter(None, [self.model.id, *self._output.keep]))
        for record, prediction in zip(records, answer.predictions, strict=bool(records)):
            prediction.update({name: record[name] for name in carried if name in record})
        self._log_notes()
        return answer

    def answer_quickly(self, body: Body) -> Answer | None:
        """What `answer` gives, in a fraction of its time. None unless every cell that counts is plain."""
        if not self._plain or not (records := self._reader.simple_records(body)):
            return None
        features = self._plain(records)
        carried = self._carried(records)
        if features is None or carried is None:
            return None

        assert isinstance(self.model, TableModel)
        with self._threads_for(len(records)):
            scores = self.model.score_features(features)
        columns = {name: values.tolist() for name, values in self._output.values(scores).items()}
        if not columns.keys().isdisjoint(carried):
            return None
        predictions = [
            {name: record[name] for name in carried} | dict(zip(columns, row, strict=True))
            for record, row in zip(records, zip(*columns.values(), strict=True), strict=True)
        ]
        flags = columns.get(IS_HARD, ())
        return Answer(predictions, [record for record, is_hard in zip(records, flags, strict=False) if is_hard])

    def _threads_for(self, rows: int) -> AbstractContextManager[object]:
        """Score a few rows of a table on one thread. On a busy machine, waiting for others takes far longer."""
        is_small = rows <= _MOST_ROWS_ON_ONE_THREAD and isinstance(self.model, TableModel)
        return self._openmp.limit(limits=1) if is_small else nullcontext()

    def _carried(self, records: Sequence[Record]) -> list[str] | None:
        """The id and the kept columns. None if one is absent or spelled otherwise, which `answer` sorts out."""
        names = list(self._output.keep)
        if key := self.model.id:
            is_sent = any(key in record or key_of(key) in map(key_of, record) for record in records)
            if is_sent or self._output.required_id:
                names.insert(0, key)
        return names if all(name in record for name in names for record in records) else None

    def _log_notes(self) -> None:
        """Log what the model has noticed in the rows, such as unseen categories, but not for each request."""
        if time.monotonic() - self._noted_at < _SECONDS_BETWEEN_NOTES:
            return
        notes = self.model.notes()
        for note in notes:
            if note not in self._noted:
                log.warning("%s", note)
                self._noted_at = time.monotonic()
        self._noted = notes
