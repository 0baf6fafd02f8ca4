"""`trainer=mmcv`. The heavy modules are imported inside the methods, so checking settings stays quick."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import NonNegativeInt, PositiveInt

from framework.contracts import Model, Plan, Setup, Snapshot, Source, StepDone, Trainer
from framework.core.annotations import InputUrl
from framework.core.errors import ConfigError, require_extra
from framework.trainers.torch.trainer import is_first_process

if TYPE_CHECKING:
    import pyarrow as pa
    from mmengine.config import Config

    from framework.trainers.mmcv.session import Session


class RunnerTrainer(Trainer):
    """What the command's trainer shares with the hook for a user's own Runner. `prepare` makes the session."""

    session: Session | None = None

    def check_fresh_start(self) -> None:
        self._session.check_fresh_start()

    def train(self, first_step: int, step_done: StepDone) -> None:
        self._session.train(step_done)

    def follow(self, setup: Setup) -> None:
        self.prepare(setup)
        self._session.follow()

    def export(self, step: int) -> Mapping[str, bytes]:
        return self._session.export()

    def snapshot(self, step: int) -> Snapshot:
        return self._session.snapshot()

    def restore(self, folder: Path) -> None:
        self._session.restore(folder)

    def close(self) -> None:
        if self.session:
            self.session.release_followers()

    @property
    def _session(self) -> Session:
        assert self.session
        return self.session

    @classmethod
    def load(cls, folder: Path) -> Model:
        _require()
        from framework.trainers.mmcv.model import ImageModel

        return ImageModel(folder)

    @classmethod
    def export_snapshot(cls, folder: Path) -> Mapping[str, bytes]:
        _require()
        from framework.trainers.mmcv import exports
        from framework.trainers.torch import state

        return exports.files(state.read(folder)["state_dict"], exports.Description.load(folder))


class MMCVTrainer(RunnerTrainer):
    """Trains a user's MMEngine config, or without one the built-in image classifier."""

    def __init__(
        self,
        config: Path | None = None,
        cfg_options: dict[str, Any] | None = None,
        epochs: PositiveInt | None = None,
        base_model: InputUrl | None = None,
        export_pth: bool = False,
        seed: NonNegativeInt | None = None,
        model: dict[str, Any] | None = None,
        pipeline: list[dict[str, Any]] | None = None,
        train_pipeline: list[dict[str, Any]] | None = None,
        optimizer: dict[str, Any] | None = None,
        scheduler: dict[str, Any] | None = None,
        batch_size: PositiveInt = 64,
        workers: NonNegativeInt = 0,
    ) -> None:
        _require()
        if config and not config.expanduser().is_file():
            raise ConfigError(f"trainer.config: there is no file {config}. Check the path.")
        self.base_model = base_model
        self.leads = is_first_process()
        self._config = config
        self._options = cfg_options or {}
        self._epochs = epochs
        self._export_pth = export_pth
        self._seed = seed
        self._pipeline = pipeline or []
        self._has_train_pipeline = bool(train_pipeline)
        self._recipe: dict[str, Any] = {
            "model": model or {},
            "pipeline": self._pipeline,
            "train_pipeline": train_pipeline or self._pipeline,
            "optimizer": optimizer,
            "scheduler": scheduler,
            "batch_size": batch_size,
            "workers": workers,
        }

    def prepare(self, setup: Setup) -> Plan:
        from framework.trainers.torch import ranks

        ranks.join()
        return self._prepare_config(setup, self._config) if self._config else self._prepare_classifier(setup)

    def _prepare_classifier(self, setup: Setup) -> Plan:
        from framework.data.image_keys import warn_of_ignored
        from framework.trainers.mmcv import exports, recipe
        from framework.trainers.torch import ranks

        if self.leads:
            warn_of_ignored(setup.data)
        base = setup.base_model
        images = recipe.Images(setup, ranks.from_leader(exports.Description.load(base).classes if base else None))
        plan = self._plan(recipe.config(images, **self._recipe), images.name, setup)
        facts = {**plan.facts, **images.facts}
        facts.pop("settings", None)  # the trainer's own keys say it all
        identity = {**plan.identity, **images.identity}
        return replace(plan, identity=identity, facts=facts, held_out=images.held_out if images.valid else None)

    def _prepare_config(self, setup: Setup, path: Path) -> Plan:
        from framework.data.image_keys import warn_of_ignored
        from framework.trainers.mmcv import configs, ignored, recipe

        plan = self._plan(configs.read(path.expanduser()), path.stem, setup)
        if not self.leads:
            return plan
        is_used = {"pipeline": self._session.pipeline == self._pipeline, "train_pipeline": not self._has_train_pipeline}
        ignored.recipe_keys({name: value for name, value in self._recipe.items() if not is_used.get(name)})
        warn_of_ignored(setup.data, "trainer.config brings its own data. Set trainer.cfg_options.", used=["valid"])
        if not setup.data.valid:
            return plan
        # The config brings its own data, so `data.valid` can only be meant for the gate.
        held_out = recipe.GateImages(setup.source(setup.data.valid, "data.valid"), setup.scratch / "valid")
        return replace(plan, facts={**plan.facts, **held_out.facts}, held_out=held_out.read)

    def _plan(self, config: Config, name: str, setup: Setup) -> Plan:
        from framework.trainers.mmcv import classifier, configs, reads
        from framework.trainers.mmcv.session import Session

        configs.adjust(config, self._options, self._epochs, self._seed, setup.scratch / "mmengine")
        classifier.register()
        read: set[Path] = set()
        began = time.time()
        with reads.observed(read):
            runner = configs.build_runner(config)
        self.session = Session(runner, self._export_pth, self._pipeline, read, began)
        return self.session.plan(name, setup)

    def train(self, first_step: int, step_done: StepDone) -> None:
        self._session.move_work_dir(self.output_dir / "mmengine")
        super().train(first_step, step_done)

    def read(self, source: Source) -> Iterator[pa.Table]:
        from framework.trainers.mmcv.recipe import readable_images

        return readable_images(source)

    def close(self) -> None:
        from framework.trainers.torch import ranks

        super().close()
        ranks.leave()


def _require() -> None:
    require_extra("trainer=mmcv", "mmcv", "torch", "mmcv", "safetensors")
