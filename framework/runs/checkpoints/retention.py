"""Decides which checkpoints stay, and why. `pruner.py` deletes the others."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from framework.contracts import CheckpointRecord, Monitor, RetentionPolicy

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_SPAN = re.compile(r"(\d+(?:\.\d+)?) ?([smhdw])")


def kept(
    checkpoints: Iterable[CheckpointRecord], policy: RetentionPolicy, monitor: Monitor | None
) -> dict[CheckpointRecord, list[str]]:
    """The checkpoints that a policy keeps, oldest first, each with its reasons. The newest always stays.

    Ages count from the newest checkpoint, so the answer for an idle run never changes.
    """
    # Where two attempts stored the same step, the later one stands for both.
    distinct = sorted({record.step: record for record in sorted(checkpoints)}.values())
    if not distinct:
        return {}
    reasons = {record: list(why) for record, why in policy.keep(distinct, monitor, distinct[-1].time).items()}
    reasons.setdefault(distinct[-1], ["newest"])
    return dict(sorted(reasons.items()))


class Rules(RetentionPolicy):
    """The built-in retention policy: a checkpoint stays if any of the `keep_*` rules keeps it."""

    def __init__(
        self,
        keep_last: NonNegativeInt | None = None,
        keep_best: NonNegativeInt | None = None,
        keep_every: PositiveInt | None = None,
        keep_within: NonNegativeFloat | str | None = None,
        keep_all: bool = False,
    ) -> None:
        self._last = keep_last
        self._best = keep_best
        self._every = keep_every
        self._all = keep_all
        self._within = _seconds(keep_within) if isinstance(keep_within, str) else keep_within
        self.needs_monitor = bool(keep_best)

    def keep(
        self, checkpoints: Sequence[CheckpointRecord], monitor: Monitor | None, now: float
    ) -> Mapping[CheckpointRecord, Sequence[str]]:
        reasons: dict[CheckpointRecord, list[str]] = {}
        for rule, records in self._apply(checkpoints, monitor, now):
            for record in records:
                reasons.setdefault(record, []).append(rule)
        return reasons

    def wants(self, step: int) -> bool:
        return self._every is not None and step % self._every == 0

    def _apply(
        self, checkpoints: Sequence[CheckpointRecord], monitor: Monitor | None, now: float
    ) -> Iterator[tuple[str, Iterable[CheckpointRecord]]]:
        """Each rule that is set, with the checkpoints that it keeps."""
        if self._last:
            yield "keep_last", checkpoints[-self._last :]
        if self._best and monitor:
            scores = {record: monitor.score(record.metrics.get(monitor.metric)) for record in checkpoints}
            ranked = sorted(checkpoints, key=lambda record: -scores[record])
            yield "keep_best", (record for record in ranked[: self._best] if scores[record] > monitor.score(None))
        if self._every:
            yield "keep_every", (record for record in checkpoints if self.wants(record.step))
        if self._within is not None:
            yield "keep_within", (record for record in checkpoints if now - record.time <= self._within)
        if self._all:
            yield "keep_all", checkpoints


def _seconds(text: str) -> float:
    """The seconds in a span such as `1h30m`."""
    if not re.fullmatch(f"(?:{_SPAN.pattern} ?)+", text):
        raise ValueError(f"keep_within is '{text}'. Give seconds, or a span such as 90s, 30m, 1h30m or 7d.")
    return sum(float(number) * _SECONDS[unit] for number, unit in _SPAN.findall(text))
