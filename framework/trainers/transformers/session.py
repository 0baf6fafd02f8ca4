"""The session around a `transformers.Trainer`. A step is one step of the optimiser.

The Trainer runs its own loop. Its callbacks cannot choose the batches or see a whole step, so a few of its methods are
wrapped while it trains. A step is reported just before the next one begins, with its logging and evaluation.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from transformers import Trainer
from transformers.trainer_utils import TrainOutput, align_special_tokens

from framework.contracts import Content, Plan
from framework.core import signals
from framework.core.errors import Abandoned
from framework.trainers.torch import digests, gradients, ranks
from framework.trainers.torch.entries import Entries
from framework.trainers.torch.fields import Fields
from framework.trainers.torch.identity import environment, sampled
from framework.trainers.torch.overrides import overridden
from framework.trainers.torch.position import Position
from framework.trainers.torch.seeds import reseed_for_epoch, reseed_for_step
from framework.trainers.torch.session import STARTING_WEIGHTS, Session
from framework.trainers.torch.snapshots import expected_bytes
from framework.trainers.transformers import exports, identity, logged, support
from framework.trainers.transformers.best import BestWeights
from framework.trainers.transformers.callbacks import Callbacks
from framework.trainers.transformers.loaders import TrainingData

_COUNTERS = ("_total_loss_scalar", "_globalstep_last_logged", "current_flos")
_PROGRESS = ("epoch", "global_step", "num_input_tokens_seen", "total_flos", "best_metric", "best_global_step")


class _Stop(Exception):
    """Leaves an epoch without the code at its end, which would belong to no step."""


class TrainerSession(Session):
    """Makes a Trainer's `train` exact across restarts, and saves in its place.

    `schema` goes into the export's `schema.json`. With `merges_adapters` a peft model is exported whole.
    """

    def __init__(
        self, trainer: Trainer, schema: Mapping[str, Any] | None = None, merges_adapters: bool = False
    ) -> None:
        super().__init__()
        support.check(trainer)
        self.output: TrainOutput | None = None
        """What `Trainer.train` has returned."""
        self._best = BestWeights(trainer)
        self._trainer = trainer
        self._has_own_optimizer = trainer.optimizer is not None
        self._data = TrainingData(trainer)
        self._callbacks = Callbacks(trainer)
        self._fields: Fields | None = None
        self._position = Position()
        self._metrics: dict[str, float] = {}
        self._is_in_step = self._has_begun = self._has_stopped = False
        self._loaded: dict[str, Any] = {}

        if exports.has_tokenizer(trainer):  # as `train` will, so that an export is the same without it
            align_special_tokens(trainer.model, trainer.processing_class)
        self._exporter = exports.Exporter(trainer, schema or {}, merges_adapters)
        self.companions = self._exporter.companions
        self.marks = (
            self._callbacks.marks()
            | identity.marks(trainer)
            | {
                STARTING_WEIGHTS: digests.of_state(trainer.model.state_dict()),
                "the training data": sampled(self._data.source),
            }
        )
        self.check_storable()

    def plan(self) -> Plan:
        trainer = self._trainer
        return Plan(
            name=type(trainer.model).__name__,
            total_steps=self._data.total_steps,
            identity=identity.of_trainer(trainer) | self._data.identity() | self._callbacks.identity(),
            metrics=[],
            length_key="max_steps" if trainer.args.max_steps > 0 else "num_train_epochs",
            environment=environment(trainer.model) | identity.versions(trainer),
            rewinds=self._exporter.merges,  # a merged export would put the frozen base into each best checkpoint
            snapshot_bytes=expected_bytes(trainer.model),
            facts=self._exporter.facts() | {"training_rows": self._data.rows, "settings": identity.shown(trainer)},
        )

    def run(self, *, trains: bool = True) -> None:
        """Call the Trainer's `train`. Unless it `trains`, that only ends the way it did, with the stored results."""
        self.start, self._loaded = self.start or self._loaded, {}
        self._has_stopped = not trains
        with closing(self._data), self._taken_over():
            self.output = self._trainer.train()

    def state(self) -> dict[str, Any]:
        progress = self._trainer.state
        return self._entries().state() | {
            "progress": {name: getattr(progress, name) for name in _PROGRESS},
            "has_stopped": self._has_stopped,
            "problem_type": getattr(getattr(self._trainer.model, "config", None), "problem_type", None),
        }

    def rank_state(self) -> dict[str, Any]:
        trainer = self._trainer
        entries = self._entries()
        return entries.rank_state() | {
            # A callback that ends an epoch within an accumulation leaves some.
            "gradients": gradients.Gradients([]).needed(entries.parameters()),
            "position": self._position.state_dict(),
            "loss": getattr(trainer, "_tr_loss", None),
            "counters": {name: getattr(trainer, name, 0) for name in _COUNTERS},
            "log_history": json.dumps(trainer.state.log_history, default=logged.as_json),
            "fields": self._fields and self._fields.state(),
        }

    def load(self, start: dict[str, Any]) -> None:
        trainer = self._trainer
        entries = self._entries()
        entries.load(start)
        exports.restore_problem_type(trainer.model, start)
        if not trainer.is_in_train:  # for an export. The optimiser and the rest are made by `train`.
            self._loaded = start
            return
        gradients.restore(entries.parameters(), start["gradients"])
        self._load_progress(start)
        assert self._fields
        self._fields.load(start["fields"], trainer.args.device)
        trainer._tr_loss.copy_(start["loss"])
        trainer._initial_global_step = 0  # the mean loss at the end is the whole run's
        vars(trainer).update(start["counters"])

    def restore(self, folder: Path) -> None:
        super().restore(folder)
        self._best.restore(folder)
        self.companions = self._exporter.companions | self._best.files

    def export(self) -> Mapping[str, Content | Path]:
        return self._exporter.files(self._best.weights)

    def keep_best(self) -> None:
        self._best.keep()
        self.companions = self._exporter.companions | self._best.files

    def _entries(self) -> Entries:
        """The Trainer's objects as they are now. It makes and replaces some of them when training begins."""
        trainer = self._trainer
        named = {"model": trainer.model}
        if trainer.is_in_train:
            named |= {"optimizer": trainer.optimizer, "scheduler": trainer.lr_scheduler}
            named["scaler"] = trainer.accelerator.scaler
        return Entries({name: each for name, each in named.items() if each is not None})

    def _load_progress(self, start: Mapping[str, Any]) -> None:
        vars(self._trainer.state).update(start["progress"], log_history=json.loads(start["log_history"]))
        self._position = Position.of(start["position"])
        self._has_stopped = self._has_stopped or start["has_stopped"]

    @contextmanager
    def _taken_over(self) -> Iterator[None]:
        """Wrap the methods below, and turn the Trainer's own saving and resuming off."""
        trainer = self._trainer
        handler = trainer.callback_handler
        wrappers: list[tuple[object, str, Callable[..., Any]]] = [
            (trainer, "_init_training_state", self._init_training_state),
            (handler, "on_train_begin", self._on_train_begin),
            (handler, "on_epoch_begin", self._on_epoch_begin),
            (trainer, "_run_epoch", self._run_epoch),
            (trainer, "get_batch_samples", self._get_batch_samples),
            (handler, "on_log", self._on_log),
            (trainer, "_evaluate", self._evaluate),
            (trainer, "_determine_best_metric", self._determine_best_metric),
            (handler, "on_train_end", self._on_train_end),
        ]
        with ExitStack() as stack:
            for owner, name, wrapper in wrappers:
                stack.enter_context(overridden(owner, **{name: partial(wrapper, getattr(owner, name))}))
            stack.enter_context(overridden(handler, on_save=lambda args, state, control: control))
            stack.enter_context(
                overridden(
                    trainer,
                    get_train_dataloader=lambda: self._data.loader,
                    get_resumed_dataloader=lambda batches, skipped: batches,
                    _load_rng_state=lambda checkpoint: None,
                    _save_checkpoint=lambda *arguments: None,
                )
            )
            stack.callback(setattr, trainer, "is_in_train", False)
            yield

    # The wrappers, in the order of training. Each gets the Trainer's own method first.

    def _init_training_state(self, original: Callable[..., Any], *arguments: Any) -> tuple[int, int]:
        """Tell the Trainer at which epoch and batch to begin."""
        original(*arguments)
        if self.start:
            self._load_progress(self.start)
        first_epoch = self._trainer.state.num_train_epochs if self._has_stopped else self._position.epoch
        return first_epoch, self._position.batch

    def _on_train_begin(self, original: Callable[..., Any], *arguments: Any) -> Any:
        """Callbacks set themselves up in each attempt, and then get their state back."""
        if not self._has_own_optimizer:
            identity.made_by_trainers.add(self._trainer.optimizer)
        self._fields = self._callbacks.fields()  # only now, after all that the Trainer does to the model
        control = original(*arguments)
        self._fields.note_hooks()
        if self._has_stopped:
            self.load_start()
        elif not self._position.batch:
            self._begin()
        return control

    def _on_epoch_begin(self, original: Callable[..., Any], *arguments: Any) -> Any:
        if not self._position.batch and self._evaluates_next(ends_epoch=self._data.has_one_step_an_epoch):
            self.hold()
        reseed_for_epoch(self._trainer.args.seed, ranks.rank(), self._position.epoch)
        return original(*arguments)

    def _run_epoch(self, original: Callable[..., Any], **arguments: Any) -> None:
        self._begin()  # in the middle of an epoch only now, which undoes what its start has done a second time
        trainer = self._trainer
        arguments |= {
            "train_dataloader": self._data.batches(self._position),
            "resume_from_checkpoint": "the run's checkpoint",
            "epochs_trained": self._position.epoch,
            "steps_trained_in_current_epoch": self._position.batch,
        }
        try:
            original(**arguments)
            if self._is_in_step:
                self._end_step(ends_epoch=self._data.is_exhausted or trainer.control.should_epoch_stop)
        except _Stop:
            trainer.control.should_training_stop = True

    def _get_batch_samples(self, original: Callable[..., Any], *arguments: Any) -> Any:
        """End the last step, and begin the next one with all of its batches."""
        if self._data.is_exhausted:  # a stream without a length is asked again and again
            return [], None
        if self._is_in_step:
            self._end_step(ends_epoch=False)
        samples, items = original(*arguments)
        if self._position.batch and self._evaluates_next(ends_epoch=self._data.is_exhausted):
            self.hold()
        self._is_in_step = bool(samples)
        self._metrics = {}
        reseed_for_step(self._trainer.args.seed, ranks.rank(), self._trainer.state.global_step)
        return samples, items

    def _on_log(self, original: Callable[..., Any], args: Any, state: Any, control: Any, logs: dict[str, Any]) -> Any:
        control = original(args, state, control, logs)
        self._metrics |= logged.as_metrics(logs)
        return control

    def _evaluate(self, original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        if self._is_in_step:
            self.begin_validation()
        elif self._trainer.state.global_step:  # `eval_on_start`, which is done
            return {}
        self._trainer._eval_dataloaders = {}  # persistent workers would carry their generators over
        return original(*arguments, **keywords)

    def _determine_best_metric(self, original: Callable[..., Any], **arguments: Any) -> Any:
        is_best = original(**arguments)
        if is_best and self._trainer.args.load_best_model_at_end:
            self._trainer.state.best_global_step = self._trainer.state.global_step
            self.keep_best()
        return is_best

    def _on_train_end(self, original: Callable[..., Any], *arguments: Any) -> Any:
        if self._trainer.args.load_best_model_at_end:
            self._best.put_back()
        return original(*arguments)

    def _begin(self) -> None:
        if not self._has_begun:
            self._has_begun = True
            ranks.warn_of_changing_sums([self._trainer.model_wrapped])
            self.begin()

    def _evaluates_next(self, ends_epoch: bool) -> bool:
        """Whether the arguments ask for an evaluation after the coming step."""
        strategy = self._trainer.args.eval_strategy
        progress = self._trainer.state
        step = progress.global_step + 1
        is_due = step % progress.eval_steps == 0 if strategy == "steps" else ends_epoch
        return strategy != "no" and (is_due or step >= progress.max_steps)

    def _end_step(self, ends_epoch: bool) -> None:
        """Report the step under way, and leave the epoch if the run says to stop."""
        trainer = self._trainer
        self._is_in_step = False
        self._position = self._data.after.next_epoch() if ends_epoch else self._data.after
        is_ending = trainer.control.should_training_stop or self._position.epoch >= trainer.state.num_train_epochs
        self._has_stopped = is_ending and trainer.state.global_step < trainer.state.max_steps
        if self.report(self._metrics, ends_epoch=ends_epoch, is_last=self._has_stopped):
            return
        if stop := signals.received():
            raise Abandoned(stop.signal_number)  # the callbacks must not hear that training has ended
        raise _Stop
