"""Sets up the intake for a cycle, from the command, the champion and the cycles so far."""

import logging
from collections.abc import Mapping
from typing import Any

from framework.contracts import Job, Model, Source
from framework.core.errors import ConfigError
from framework.data.model import TableModel
from framework.models.reference import load_model
from framework.models.versions.registered_model import SCHEME, RegisteredModel, locate
from framework.tasks.incremental import rules
from framework.tasks.incremental.cycle import Cycle
from framework.tasks.incremental.cycles import Cycles
from framework.tasks.incremental.intake import Intake
from framework.tasks.incremental.rules import Rules

log = logging.getLogger(__name__)


class Intakes:
    """Makes a registered model's intakes. It refuses the settings that the model cannot follow."""

    def __init__(self, job: Job, inbox: Source, registered: RegisteredModel, cycles: Cycles, continues: bool) -> None:
        self._job = job
        self._inbox = inbox
        self._registered = registered
        self._cycles = cycles
        self._continues = continues

    def for_next(self, champion: int | None, last: int) -> Intake:
        """The intake for the cycle after `last`."""
        data = self._job.data
        reference, model = self._model(champion)
        schema = model.schema if isinstance(model, TableModel) else None
        previous = self._cycles.rules(last)
        split = self._split_of(champion, reference, is_table=schema is not None) if reference else previous.held_out
        intake = self._checked(reference, model, rules.chosen(data, schema, split, previous, self._continues))
        chosen = intake.rules
        intake.has_new_rules = rules.are_new(chosen, schema, split, previous)
        if reference:
            rules.warn_of_change(chosen, split)
        elif last and data.identifiers == "drop" and list(previous.transforms) == list(chosen.transforms):
            intake.take_columns_of(self._cycles.rows(last, "train"), previous)
        if self._continues and schema and chosen.split_by in schema.input_columns:
            log.warning("data.split_by: '%s' stays a feature, since the champion has it as one.", chosen.split_by)
        if last and chosen.id not in (None, previous.id):
            log.warning(
                "The earlier cycles ran without data.id=%s. Unless that column was a feature, their rows are known by "
                "their features, so only their labels can be corrected.",
                chosen.id,
            )
        return intake

    def for_begun(self, cycle: Cycle) -> Intake:
        """The intake with which a cycle was begun."""
        data = self._job.data
        intake = self._checked(*self._model(cycle.parent), cycle.rules)
        if rules.differ(data, cycle.rules):
            log.warning("Cycle %d keeps the id, split and transforms that it began with.", cycle.number)
        if cycle.rules.to_store() or data.test or data.identifiers == "drop":
            intake.take_columns_of(cycle.train, cycle.rules)
        return intake

    def _model(self, champion: int | None) -> tuple[str | None, Model | None]:
        """The model that a cycle starts from, if any, after its reference."""
        reference = self._registered.reference(champion) if champion else self._job.trainer.base_model
        return reference, load_model(reference, self._job.storage, "trainer.base_model") if reference else None

    def _checked(self, reference: str | None, model: Model | None, chosen: Rules) -> Intake:
        intake = Intake(self._job, reference, model, self._continues, chosen)
        has_own_reader = self._job.trainer.read(self._inbox) is not None
        if intake.text or has_own_reader:
            rules.refuse_table_settings(self._job)
        if not (intake.label or has_own_reader):
            raise ConfigError("data.label is not set, and no champion knows it. Add it; for libsvm it is 'label'.")
        return intake

    def _split_of(self, champion: int | None, reference: str, is_table: bool) -> Mapping[str, Any]:
        """How the rows of the model that the loop starts from were held out, as far as a registry tells."""
        if champion:
            return rules.split_of(self._registered.version(champion))
        if reference.startswith(SCHEME):
            registered, number = locate(reference, self._job.storage.root, "trainer.base_model")
            return rules.split_of(registered.version(number))
        if is_table and not self._job.data.split_by and self._job.data.split == "hash":
            log.warning(
                "trainer.base_model is not in the registry, so the loop holds out by a hash of each row. "
                "If it was trained with data.split_by or data.split=time, set those here too."
            )
        return {}
