"""One MMEngine Runner, with its state opened up for checkpoints."""

import logging
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from mmengine.hooks import RuntimeInfoHook
from mmengine.model import is_model_wrapper
from mmengine.optim import OptimWrapperDict
from mmengine.runner import Runner
from torch.utils.data import IterableDataset

from framework import signals
from framework.contracts import Plan, Snapshot, StepDone
from framework.errors import ConfigError
from framework.trainers.mmcv import configs, exports, ranks, state
from framework.trainers.mmcv.stepping import Stepping, named

log = logging.getLogger(__name__)


class Session:
    def __init__(self, runner: Runner, export_pth: bool, pipeline: Sequence[Any] = ()) -> None:
        self._runner, self._loop = runner, runner.train_loop
        self._model = runner.model.module if is_model_wrapper(runner.model) else runner.model
        self._description = exports.describe(runner, pipeline, export_pth)
        self._is_seeded = runner._randomness_cfg.get("seed") is not None
        self._start: dict[str, Any] = {}
        self._stepping: Stepping | None = None
        self._followers_wait = runner.rank == 0
        self.run_loop: Callable[[], object] | None = None
        """The loop's own `run`, if `Runner.train` has already got that far."""

    def plan(self, name: str, base_model: Path | None = None) -> Plan:
        runner, loader = self._runner, self._loop.dataloader
        if isinstance(loader.dataset, IterableDataset) or loader.batch_sampler is None:
            raise ConfigError("A resume needs a data set with indices, loaded in batches. Use a map-style Dataset.")
        if any(hasattr(wrapper.optimizer, "consolidate_state_dict") for wrapper in _optimisers(runner)):
            raise ConfigError("A sharded optimiser cannot be saved by one rank. Choose an ordinary one.")
        if base_model:
            self._start = {"base": exports.weights_for(self._model, base_model)}
        sizes = {"training_rows": len(loader.dataset), "batches_an_epoch": len(loader), "processes": ranks.count()}
        return Plan(
            name=name,
            total_steps=self._loop.max_iters,
            identity=configs.identity(runner, self._model) | sizes,
            metrics=self._try_validation() if runner.rank == 0 else [],
            length_key="trainer.epochs",
            environment={
                "torch": str(torch.__version__),
                "device": next(self._model.parameters()).device.type,
                "threads": str(torch.get_num_threads()),
            },
            facts={"library": "mmengine", "data": name, "classes": list(self._description.classes), **sizes},
        )

    def train(self, step_done: StepDone) -> None:
        self._followers_wait = False
        self._run(ranks.from_leader(self._start), step_done)

    def follow(self) -> None:
        with signals.deferred():
            if (start := ranks.from_leader(None)) is not None:
                self._run(start, lambda metrics, ends_epoch=False: True)

    def take_up_restored(self) -> None:
        """Put a finished run's state, which no training has taken up, into the Runner."""
        if start := ranks.from_leader(self._start):
            self._take_up(start)

    def release_followers(self) -> None:
        if self._followers_wait:
            self._followers_wait = False
            ranks.from_leader(None)

    def move_work_dir(self, target: Path) -> None:
        """The Runner has opened its files before the run had a name."""
        source = Path(self._runner.work_dir)
        target.mkdir(exist_ok=True)
        for path in source.iterdir():
            if path.is_dir() and not (target / path.name).exists():
                shutil.move(path, target)
        shutil.rmtree(source)
        source.symlink_to(target)

    def snapshot(self) -> Snapshot:
        assert self._stepping
        runner, checkpoint = self._runner, self._checkpoint()
        checkpoint["meta"] |= {"batch": self._stepping.batch}
        checkpoint["optimizer"] = runner.optim_wrapper.state_dict()
        checkpoint["param_schedulers"] = [scheduler.state_dict() for scheduler in _schedulers(runner)]
        # There are some between the steps of gradient accumulation.
        checkpoint["gradients"] = {name: p.grad for name, p in self._model.named_parameters() if p.grad is not None}
        return Snapshot(state.files(checkpoint) | {exports.SCHEMA: self._description.to_json()})

    def restore(self, folder: Path) -> None:
        self._start = state.read(folder)

    def export(self) -> Mapping[str, bytes]:
        return exports.files((self._start or self._checkpoint())["state_dict"], self._description)

    def _checkpoint(self) -> dict[str, Any]:
        """In MMEngine's layout, so that its hooks can add to it. EMAHook swaps its average in."""
        meta = {"epoch": self._loop.epoch, "iter": self._loop.iter}
        checkpoint = {"meta": meta, "state_dict": self._model.state_dict()}
        self._tell_hooks("before_save_checkpoint", checkpoint)
        return checkpoint

    def _tell_hooks(self, event: str, checkpoint: dict[str, Any]) -> None:
        for hook in self._runner.hooks:
            if not isinstance(hook, RuntimeInfoHook):  # it formats the whole config each time, secrets included
                getattr(hook, event)(self._runner, checkpoint)

    def _run(self, start: dict[str, Any], step_done: StepDone) -> None:
        runner, sampler = self._runner, self._loop.dataloader.sampler
        if not self._is_seeded and hasattr(sampler, "seed"):
            sampler.seed = 0  # MMEngine drew one at random, and would draw another on a resume
        stepping = self._stepping = Stepping(runner, runner.seed if self._is_seeded else 0, step_done)
        run_loop, self._start = self.run_loop or self._loop.run, {}

        def run() -> None:
            self._take_up(start)
            stepping.batch = start.get("meta", {}).get("batch", 0)
            start.clear()
            stepping.run(run_loop)

        if self.run_loop:
            run()
        else:
            self._loop.run = run
            runner.train()

    def _take_up(self, start: dict[str, Any]) -> None:
        runner, loop = self._runner, self._loop
        for wrapper in _optimisers(runner):
            wrapper.should_sync = lambda: True  # so that the leader holds every rank's accumulated gradients
        if "base" in start:
            self._tell_hooks("after_load_checkpoint", {"state_dict": start["base"]})
            self._model.load_state_dict(start["base"])
        elif start:
            runner._resume = True
            self._tell_hooks("after_load_checkpoint", start)
            self._model.load_state_dict(start["state_dict"])
            runner.optim_wrapper.load_state_dict(start["optimizer"])
            for scheduler, saved in zip(_schedulers(runner), start["param_schedulers"], strict=True):
                scheduler.load_state_dict(saved)
            for name, parameter in self._model.named_parameters():
                if name in start["gradients"]:
                    parameter.grad = start["gradients"][name].to(parameter.device)
            loop._epoch, loop._iter = start["meta"]["epoch"], start["meta"]["iter"]
            runner.optim_wrapper.initialize_count_status(runner.model, loop.iter, loop.max_iters)

    def _try_validation(self) -> list[str]:
        """Score one batch to learn the metrics' names, which a config does not state."""
        if not (loop := self._runner.val_loop):
            return []
        names: list[str] = []
        try:
            batch = next(iter(loop.dataloader))
            with torch.no_grad():
                outputs = self._model.eval().val_step(batch)
            loop.evaluator.process(data_samples=outputs, data_batch=batch)
            for metric in loop.evaluator.metrics:
                prefix = f"valid/{metric.prefix}" if metric.prefix else "valid"
                # Metrics list their headline figure first, and the last name is the one monitored.
                names += reversed(named(prefix, metric.compute_metrics(metric.results)))
        except Exception as error:
            log.warning("Validating one batch failed (%s), so set monitor.metric if you need it.", error)
            return []
        finally:
            for metric in loop.evaluator.metrics:
                metric.results.clear()
        return ["train/loss", *names]


def _optimisers(runner: Runner) -> list[Any]:
    wrapper = runner.optim_wrapper
    return list(wrapper.values()) if isinstance(wrapper, OptimWrapperDict) else [wrapper]


def _schedulers(runner: Runner) -> list[Any]:
    found = runner.param_schedulers or []
    return [scheduler for group in found.values() for scheduler in group] if isinstance(found, dict) else found
