"""What `self.log` has recorded: each step's metrics, and the running means that Lightning's checkpoints leave out."""

import builtins
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import torch

from framework.trainers.lightning.internals import part
from framework.trainers.torch.overrides import overridden

_CONNECTOR = ("_callback_metrics", "_logged_metrics", "_progress_bar_metrics", "_current_fx", "_first_loop_iter")
_TALLIES = ("has_reset", "_update_count", "_forward_cache", "_computed", "value", "cumulated_batch_size")


class StepMetrics:
    """Collects what Lightning would send to a logger in one step, whatever `log_every_n_steps` is."""

    def __init__(self, trainer: Any) -> None:
        self._connector = trainer._logger_connector
        self._trainer = trainer
        self.values: dict[str, float] = {}
        self.validated: list[str] = []
        """The names that a validation has logged."""

    @contextmanager
    def of_batch(self) -> Iterator[None]:
        results = self._trainer.fit_loop.epoch_loop._results
        earlier = {key: result._forward_cache for key, result in results.items()}
        yield
        for key, result in results.valid_items():
            # Lightning goes on showing a value that an earlier step logged.
            if result.meta.on_step and result.meta.logger and result._forward_cache is not earlier.get(key):
                self._add({result.meta.forked_name(on_step=True): result._forward_cache})

    @contextmanager
    def of_validation(self) -> Iterator[None]:
        send = self._connector.log_eval_end_metrics

        def note(metrics: Mapping[str, Any]) -> None:
            self._add(metrics)
            self.validated += metrics
            send(metrics)

        with overridden(self._connector, log_eval_end_metrics=note):
            yield

    @contextmanager
    def of_epoch(self) -> Iterator[None]:
        send = self._connector.update_train_epoch_metrics

        def note() -> None:
            self._add(self._connector.metrics["log"])
            send()

        with overridden(self._connector, update_train_epoch_metrics=note):
            yield

    def _add(self, metrics: Mapping[str, Any]) -> None:
        for name, value in metrics.items():
            # Lightning takes `step` for a logger's axis, and the history has its own.
            if name != "step" and isinstance(value, torch.Tensor) and value.numel() == 1:
                self.values[name] = float(value.item())


def state(trainer: Any) -> dict[str, Any]:
    """The latest values, which callbacks and schedulers read, and the sums of the epoch so far."""
    return {
        "connector": {name: getattr(trainer._logger_connector, name) for name in _CONNECTOR},
        "results": [{key: _of_result(each) for key, each in results.items()} for results in _collections(trainer)],
    }


def load(trainer: Any, stored: Mapping[str, Any]) -> None:
    device = trainer.strategy.root_device
    for name, value in stored["connector"].items():
        moved = {key: _on(device, item) for key, item in value.items()} if isinstance(value, dict) else value
        setattr(trainer._logger_connector, name, moved)
    for results, entries in zip(_collections(trainer), stored["results"], strict=True):
        results.clear()
        for key, entry in entries.items():
            # A metric object outside the module cannot be found. It joins again when it is next logged.
            with suppress(LookupError):
                results[key] = _result(trainer, entry)


def _collections(trainer: Any) -> list[Any]:
    loop = trainer.fit_loop.epoch_loop
    return [loop._results, loop.val_loop._results]


def _of_result(result: Any) -> dict[str, Any]:
    meta = result.meta
    tallies = {name: getattr(result, name) for name in _TALLIES if hasattr(result, name)}
    if not result.is_tensor:
        tallies.pop("value", None)  # a metric object, whose sums are among the module's fields
    return {
        "arguments": {name: value for name, value in vars(meta).items() if name not in ("reduce_fx", "_sync")},
        "reduction": meta.reduce_fx.__name__,
        "is_builtin": meta.reduce_fx in (sum, min, max),
        "rank_zero_only": meta.sync.rank_zero_only,
        "is_tensor": result.is_tensor,
        "tallies": tallies,
    }


def _result(trainer: Any, entry: Mapping[str, Any]) -> Any:
    """An entry as `self.log` would have made it. Lightning compares the next call's arguments with it."""
    classes = part(trainer, "trainer.connectors.logger_connector.result")
    reductions = {name: getattr(builtins if entry["is_builtin"] else torch, name) for name in ("sum", "min", "max")}
    meta = classes._Metadata(**entry["arguments"], reduce_fx=reductions.get(entry["reduction"], torch.mean))
    meta.sync = classes._Sync(fn=trainer.strategy.reduce, rank_zero_only=entry["rank_zero_only"])
    result = classes._ResultMetric(meta, entry["is_tensor"])
    if not result.is_tensor:
        result.value = dict(trainer.lightning_module.named_modules())[meta.metric_attribute]
    for name, value in entry["tallies"].items():
        setattr(result, name, _on(trainer.strategy.root_device, value))
    return result


def _on(device: torch.device, value: Any) -> Any:
    return value.to(device) if isinstance(value, torch.Tensor) else value
