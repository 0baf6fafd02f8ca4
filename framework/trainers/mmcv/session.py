"""One MMEngine Runner, with its state opened up for checkpoints."""

import logging
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from mmengine.hooks import RuntimeInfoHook
from mmengine.runner import Runner
from torch.utils.data import IterableDataset

from framework.contracts import Plan, Setup, Snapshot, StepDone
from framework.contracts.model import SCHEMA_FILE
from framework.core import signals
from framework.core.errors import ConfigError
from framework.runs.checkpoints import contents
from framework.trainers.mmcv import (
    built,
    downloads,
    exports,
    facts,
    identity,
    ignored,
    inference,
    parts,
    reads,
    starting_weights,
)
from framework.trainers.mmcv.batches import try_first_sample
from framework.trainers.mmcv.hooks import HookStates
from framework.trainers.mmcv.inputs import FileAccess
from framework.trainers.mmcv.stepping import Stepping, named
from framework.trainers.mmcv.trial_load import trial_load
from framework.trainers.torch import ranks, state, workers
from framework.trainers.torch.identity import environment
from framework.trainers.torch.snapshots import Snapshots
from framework.trainers.torch.values import detailed, plain

log = logging.getLogger(__name__)


class Session:
    """Plans, trains, snapshots, restores and exports one Runner.

    `read` holds the files that were read while the Runner was built, and `began` is the time at which that started.
    Both are None if a user's program has built it.
    """

    def __init__(
        self,
        runner: Runner,
        export_pth: bool,
        pipeline: Sequence[Any] = (),
        read: set[Path] | None = None,
        began: float | None = None,
    ) -> None:
        self._began = began or time.time()
        self._runner = runner
        self._loop = runner.train_loop
        self._model = parts.model(runner)
        self._read = read
        self._hooks = HookStates(runner)
        self._description = exports.describe(runner, pipeline, export_pth)
        self._is_seeded = runner._randomness_cfg.get("seed") is not None
        self._start: dict[str, Any] = {}
        self._marks: dict[str, str] = {}
        self._stepping: Stepping | None = None
        self._snapshots = Snapshots()
        self._followers_wait = runner.rank == 0
        self.run_loop: Callable[[], object] | None = None
        """The loop's own `run`, if `Runner.train` has already got that far."""

    @property
    def pipeline(self) -> Sequence[Any]:
        """The pipeline that prediction will use."""
        return self._description.pipeline

    def plan(self, name: str, setup: Setup) -> Plan:
        """Check the Runner, try its data and its validation, and say what training will do."""
        runner = self._runner
        loader = self._loop.dataloader
        if isinstance(loader.dataset, IterableDataset) or loader.batch_sampler is None:
            raise ConfigError("A resume needs a data set with indices, loaded in batches. Use a map-style Dataset.")
        if any(hasattr(wrapper.optimizer, "consolidate_state_dict") for wrapper in parts.optimisers(runner)):
            raise ConfigError("A sharded optimiser cannot be saved by one rank. Choose an ordinary one.")
        if setup.base_model:
            self._start = {"base": exports.weights_for(self._model, setup.base_model)}
        sizes = {"training_rows": len(loader.dataset), "batches_an_epoch": len(loader), "processes": ranks.count()}
        if runner.rank:  # only the leader's plan is used
            return Plan(name, self._loop.max_iters, {}, [])
        ignored.best_checkpoints(runner)
        ranks.warn_of_changing_sums([runner.model])
        # Before anything runs, since a data set or a layer may change its own fields.
        shaping, doubtful = built.settings(runner) if self._read is None else ({}, {})
        extra = detailed(self._prediction_settings() | shaping)
        read = set() if self._read is None else self._read
        with reads.observed(read):
            self._try_first_samples()
            metrics, validated = self._try_validation()
        access = FileAccess(self._read, _own_paths(runner, setup), self._began)
        self._marks = identity.marks(doubtful, access)
        plan = Plan(
            name=name,
            total_steps=self._loop.max_iters,
            identity=identity.identity(runner, extra, access) | sizes,
            metrics=metrics,
            length_key="trainer.epochs",
            environment=environment(self._model),
            facts={
                "library": "mmengine",
                "data": name,
                "classes": list(self._description.classes),
                "settings": facts.settings(runner),
                **facts.task(runner, read, validated, self._description.outputs),
                **sizes,
            },
        )
        if inference.never_scores(self._model, self._description):
            return replace(plan, facts={**plan.facts, "can_score": False})
        return plan

    def check_fresh_start(self) -> None:
        """Refuse starting weights that cannot be read, or that give the model nothing."""
        has_loaded = self.run_loop is not None
        tried = [] if has_loaded else trial_load(self._runner)
        if not self._start:  # a base model would replace them
            starting_weights.check_arrival(self._runner, tried)

    def train(self, step_done: StepDone) -> None:
        """Train as rank 0, after sending the starting state to the other ranks."""
        self._followers_wait = False
        self._run(ranks.from_leader(self._start), step_done)

    def follow(self) -> None:
        """Train as one of the other ranks, unless rank 0 says that there is nothing to do."""
        with signals.deferred():
            if (start := ranks.from_leader(None)) is not None:
                self._run(start, lambda metrics, ends_epoch=False: True)

    def restore_finished_run(self) -> None:
        """Put a finished run's state into the Runner. Otherwise only training does that, and here none took place."""
        if start := ranks.from_leader(self._start):
            self._restore_runner(start)

    def release_followers(self) -> None:
        """Tell the other ranks that there will be no training, if they are still waiting to hear."""
        if self._followers_wait:
            self._followers_wait = False
            ranks.from_leader(None)

    def move_work_dir(self, target: Path) -> None:
        """Move the Runner's work folder, and leave a link behind. It opened its files before the run had a name."""
        source = Path(self._runner.work_dir)
        target.mkdir(exist_ok=True)
        with _files_closed(self._runner.logger):
            for path in source.iterdir():
                if path.is_dir() and not (target / path.name).exists():
                    shutil.move(path, target)
            shutil.rmtree(source)
            source.symlink_to(target)

    def snapshot(self) -> Snapshot:
        assert self._stepping
        runner = self._runner
        checkpoint = self._checkpoint()
        checkpoint["meta"] |= {"batch": self._stepping.batch}
        checkpoint["optimizer"] = runner.optim_wrapper.state_dict()
        checkpoint["param_schedulers"] = [scheduler.state_dict() for scheduler in parts.schedulers(runner)]
        # There are some between the steps of gradient accumulation.
        checkpoint["gradients"] = {name: p.grad for name, p in self._model.named_parameters() if p.grad is not None}
        checkpoint["hook_states"] = self._hooks.state()
        checkpoint["marks"] = self._marks
        checkpoint["stop_training"] = bool(getattr(self._loop, "stop_training", False))
        taken = self._snapshots.take(checkpoint, at_once=not self._stepping.batch)  # the end of an epoch is validated
        return replace(taken, files={**taken.files, SCHEMA_FILE: self._described().to_json()})

    def restore(self, folder: Path) -> None:
        """Read a snapshot. It goes into the Runner when training begins, after MMEngine has initialised the weights."""
        self._start = state.read(folder)
        self._description = replace(self._description, binary_loss=exports.Description.load(folder).binary_loss)
        then = self._start.get("marks", self._marks)
        now = self._marks
        if changed := sorted(key for key in then.keys() | now.keys() if then.get(key) != now.get(key)):
            log.warning(
                "The run was stored with other values in %s. It goes on, since they may be incidental. "
                "If they shape the model, choose another run name.",
                ", ".join(changed),
            )
        if "hook_states" not in self._start:  # early stopping can be rebuilt from the metrics so far
            history = folder.parent / contents.METRICS
            self._start["history"] = contents.lines(history) if history.is_file() else []

    def export(self) -> Mapping[str, bytes]:
        return exports.files((self._start or self._checkpoint())["state_dict"], self._described())

    def _described(self) -> exports.Description:
        """The export's description, with what training has shown about the loss."""
        if self._stepping and self._stepping.has_binary_loss:
            return replace(self._description, binary_loss=True)
        return self._description

    def _prediction_settings(self) -> dict[str, Any]:
        """What the export holds for prediction, where the settings of training and validation do not cover it."""
        config = self._runner.cfg
        described = self._description
        loaders = [plain(config.get(f"{side}_dataloader")) for side in ("val", "train")]
        datasets = [loader.get("dataset") for loader in loaders if isinstance(loader, dict)]
        covered = [each.get("pipeline") for each in datasets if isinstance(each, dict)]
        is_covered = described.pipeline in (*covered, ignored.RECIPE_DEFAULTS["pipeline"])
        return {
            "test_pipeline": None if is_covered else described.pipeline or None,
            "test_collate_fn": described.collate if config.get("test_dataloader") else None,
        }

    def _checkpoint(self) -> dict[str, Any]:
        """The weights and the position in MMEngine's layout, so that its hooks can add to it.

        EMAHook swaps its average in.
        """
        meta = {"epoch": self._loop.epoch, "iter": self._loop.iter}
        checkpoint = {"meta": meta, "state_dict": self._model.state_dict()}
        self._tell_hooks("before_save_checkpoint", checkpoint)
        return checkpoint

    def _tell_hooks(self, event: str, checkpoint: dict[str, Any]) -> None:
        for hook in self._runner.hooks:
            if not isinstance(hook, RuntimeInfoHook):  # it formats the whole config each time, secrets included
                getattr(hook, event)(self._runner, checkpoint)

    def _run(self, start: dict[str, Any], step_done: StepDone) -> None:
        """Run the Runner's loop from `start`, which is a checkpoint, a base model's weights, or empty."""
        runner = self._runner
        sampler = self._loop.dataloader.sampler
        if not self._is_seeded and hasattr(sampler, "seed"):
            sampler.seed = 0  # MMEngine drew one at random, and would draw another on a resume
        hook_states = start.get("hook_states")
        history = start.get("history")
        is_stopped = start.get("stop_training", False)

        def begin() -> bool:
            self._hooks.begin(hook_states)
            self._snapshots.begin({"state_dict": self._model.state_dict()})
            return bool(is_stopped) if history is None else self._hooks.replay(history)

        stepping = Stepping(runner, runner.seed if self._is_seeded else 0, step_done, begin)
        self._stepping = stepping
        run_loop = self.run_loop or self._loop.run
        self._start = {}

        def run() -> None:
            if not start:  # which would replace the starting weights
                starting_weights.check_arrival(runner)
            self._restore_runner(start)
            stepping.batch = start.get("meta", {}).get("batch", 0)
            start.clear()
            with workers.deaths_ignored_after_signal():
                stepping.run(run_loop)

        if self.run_loop:
            run()
        else:
            self._loop.run = run
            with downloads.copies_not_renewed() if start else nullcontext():
                runner.train()

    def _restore_runner(self, start: dict[str, Any]) -> None:
        """Load a checkpoint, or a base model's weights, into the Runner's parts."""
        runner = self._runner
        loop = self._loop
        for wrapper in parts.optimisers(runner):
            wrapper.should_sync = lambda: True  # so that the leader holds every rank's accumulated gradients
        if "base" in start:
            self._tell_hooks("after_load_checkpoint", {"state_dict": start["base"]})
            self._model.load_state_dict(start["base"])
        elif start:
            runner._resume = True
            self._tell_hooks("after_load_checkpoint", start)
            self._model.load_state_dict(start["state_dict"])
            runner.optim_wrapper.load_state_dict(start["optimizer"])
            for scheduler, saved in zip(parts.schedulers(runner), start["param_schedulers"], strict=True):
                scheduler.load_state_dict(saved)
            for name, parameter in self._model.named_parameters():
                if name in start["gradients"]:
                    parameter.grad = start["gradients"][name].to(parameter.device)
            loop._epoch = start["meta"]["epoch"]
            loop._iter = start["meta"]["iter"]
            runner.optim_wrapper.initialize_count_status(runner.model, loop.iter, loop.max_iters)

    def _try_first_samples(self) -> None:
        """Load one sample of each data set in the config.

        It happens in this process, since a loader's workers are not observed.
        """
        runner = self._runner
        if self._read is None and isinstance(runner.cfg.get("train_dataloader"), Mapping):  # or else building did
            try_first_sample(self._loop.dataloader.dataset)
        if runner.val_loop and isinstance(runner.cfg.get("val_dataloader"), Mapping):
            try_first_sample(runner.val_loop.dataloader.dataset)

    def _try_validation(self) -> tuple[list[str], Any]:
        """Score one batch to learn the metrics' names, which a config does not state. Also gives the model's output."""
        if not (loop := self._runner.val_loop):
            return [], None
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
            return [], None
        finally:
            for metric in loop.evaluator.metrics:
                metric.results.clear()
        return ["train/loss", *names], outputs


@contextmanager
def _files_closed(logger: logging.Logger) -> Iterator[None]:
    """Close a logger's files for a block, and open their paths again afterwards. Windows moves no open file."""
    handlers = [handler for handler in logger.handlers if isinstance(handler, logging.FileHandler)]
    for handler in handlers:
        if handler.stream:
            handler.stream.close()
    yield
    for handler in handlers:
        handler.stream = Path(handler.baseFilename).open("a", encoding=handler.encoding)  # noqa: SIM115


def _own_paths(runner: Runner, setup: Setup) -> list[Path]:
    """The paths that we write to, which change without the data changing, should they lie in a data folder."""
    root = setup.storage.root
    work_dir = setup.scratch.parent.parent
    paths = [work_dir, runner.work_dir, runner.cfg.filename, root.path if root.is_local else None]
    return [Path(path) for path in paths if path]
