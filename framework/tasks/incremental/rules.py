"""The settings that outlast one command: how rows are known, held out and transformed."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from framework.contracts import Job
from framework.contracts.facts import Facts
from framework.contracts.settings import DataSettings
from framework.core.errors import ConfigError
from framework.data import transforms
from framework.data.schema import Schema

log = logging.getLogger(__name__)

_SPLIT = ("split", "split_by", "time", "valid_fraction", "seed")


@dataclass(frozen=True)
class Rules:
    """What a cycle's rows were taken in by. Its record stores them, so that any command finishes it the same way."""

    id: str | None = None
    held_out: Mapping[str, Any] = field(default_factory=dict)
    """The split's settings, as in a training's facts. Empty unless it goes by entity or by time."""
    transforms: Sequence[Mapping[str, Any]] = ()
    features: Sequence[str] = ()
    """The columns that the model takes from those which the transforms give."""

    @classmethod
    def of(cls, record: Mapping[str, Any] | None) -> "Rules":
        """The rules in a cycle's record."""
        return cls(**(record or {}).get("rules", {}))

    def to_store(self) -> dict[str, Any]:
        """The rules that are set, as JSON values."""
        return {name: value for name, value in asdict(self).items() if value}

    @property
    def split_by(self) -> str | None:
        return self.held_out.get("split_by")

    @property
    def keys(self) -> list[str]:
        """The columns that are stored with the rows, although they need not be features."""
        return list(dict.fromkeys(filter(None, [self.id, self.split_by])))

    def applied_to(self, data: DataSettings) -> DataSettings:
        """The `data` settings with these rules in place of their own."""
        unset = {"split": "hash" if data.split == "time" else data.split, "split_by": None, "time": None}
        split: dict[str, Any] = unset | {name: self.held_out[name] for name in _SPLIT if name in self.held_out}
        return replace(data, id=self.id, transforms=[dict(each) for each in self.transforms], **split)


def chosen(data: DataSettings, schema: Schema | None, split: Mapping[str, Any], last: Rules, continues: bool) -> Rules:
    """The rules of a new cycle: the command's own, over those of the champion's `schema` and `split`.

    The id may also come from the `last` cycle, since corrections outlast a rejection or a rollback.
    """
    inherited = list(schema.transforms) if schema else []
    given = transforms.to_store(data.transforms)
    if schema and continues and given and given != inherited:
        raise ConfigError(
            "data.transforms differs from the champion's, whose trees depend on its own. "
            "Remove it to keep those, or add task.warm_start=refit."
        )
    key = (schema and schema.id) or last.id if data.id is None else data.id
    return Rules(key or None, _held_out(data, split), given or inherited)


def split_of(version: Mapping[str, Any]) -> Mapping[str, Any]:
    """How the rows of a version in the registry were held out, whether a cycle or a plain training made it."""
    return version.get("held_out") or Facts.of(version["facts"]).split or {}


def _held_out(data: DataSettings, theirs: Mapping[str, Any]) -> dict[str, Any]:
    """The split by entity or by time. Each of its settings that the command leaves alone is the champion's."""
    if not (theirs.get("split_by") or theirs.get("split") == "time"):
        theirs = {}
    ours = {name: getattr(data, name) for name in _SPLIT}
    taken = {name: theirs[name] for name in _SPLIT if name in theirs and ours[name] == getattr(DataSettings, name)}
    rule = {name: value for name, value in (ours | taken).items() if value not in (None, "")}
    if rule["split"] != "time":
        if rule.pop("time", None) and data.time:
            log.warning("data.time has no effect under data.split=%s. Add data.split=time.", rule["split"])
        if "split_by" not in rule:
            return {}
    if inherited := [f"data.{name}={value}" for name, value in rule.items() if value != ours[name]]:
        log.info("Holding out as for the champion: %s.", " ".join(inherited))
    if rule.get("time") == theirs.get("time") and "trained_until" in theirs:
        rule["trained_until"] = theirs["trained_until"]
    return rule


def are_new(rules: Rules, schema: Schema | None, split: Mapping[str, Any], last: Rules) -> bool:
    """Whether the rules name a column or a transform that neither the champion nor the last cycle had."""
    return (
        rules.id not in (None, last.id, schema and schema.id)
        or any(rules.held_out.get(n) not in (None, split.get(n), last.held_out.get(n)) for n in ("split_by", "time"))
        or list(rules.transforms) not in ([], list(last.transforms), schema and list(schema.transforms))
    )


def differ(data: DataSettings, rules: Rules) -> bool:
    """Whether the command sets an id, a split or transforms other than these."""
    time = data.time if data.split == "time" else None
    given = (data.id, data.split_by, time, transforms.to_store(data.transforms))
    stored = (rules.id, rules.split_by, rules.held_out.get("time"), list(rules.transforms))
    return any(ours and ours != theirs for ours, theirs in zip(given, stored, strict=True))


def warn_of_change(rules: Rules, theirs: Mapping[str, Any]) -> None:
    """Warn if entities are held out otherwise than for the champion, whose split is `theirs`."""
    if (rules.split_by or theirs.get("split_by")) and any(rules.held_out.get(n) != theirs.get(n) for n in _SPLIT):
        log.warning(
            "The champion was split another way, so it may have trained on rows of the entities that are held out, "
            "and earlier held-out rows stay as they are. Set data.valid to rows of entities that no model has seen."
        )


def refuse_table_settings(job: Job) -> None:
    """For a model of texts or images: raise ConfigError if the job has a setting that only tables can follow."""
    data = job.data
    given = {
        "data.id": data.id,
        "data.split_by": data.split_by,
        "data.split=time": data.split == "time",
        "data.transforms": data.transforms,
        "data.identifiers=drop": data.identifiers == "drop",
        "model.threshold": job.model.threshold,
    }
    if key := next((key for key in given if given[key]), None):
        raise ConfigError(f"{key} is for trainers that read a table, such as trainer=xgboost. Remove it.")
