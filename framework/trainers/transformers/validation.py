"""The Trainer of a fine-tune, whose validation metrics cover the same rows as `task=evaluate` and the gate."""

from typing import Any

from transformers import Trainer

from framework.trainers.torch.overrides import overridden


class FineTuner(Trainer):  # type: ignore[misc]
    """A Trainer that applies `dataloader_drop_last` to training only."""

    def get_eval_dataloader(self, *arguments: Any, **keywords: Any) -> Any:
        with overridden(self.args, dataloader_drop_last=False):
            return super().get_eval_dataloader(*arguments, **keywords)
