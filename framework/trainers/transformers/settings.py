"""The settings of `trainer=transformers`, with the checks that need no library."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from framework.core.errors import suggest
from framework.core.validation import Faults

AUGMENTATIONS = ("flip", "crop")

_ADVICE_FOR_ARGS = {
    "num_train_epochs": "Set trainer.epochs",
    "output_dir": "Set storage.url or run.output_dir",
    "run_name": "Set run.name",
    "save_steps save_strategy": "Set hooks.checkpoint.every_n_steps or every_n_epochs",
    "save_total_limit": "Set retention.keep_last",
    "save_only_model save_on_each_node enable_jit_checkpoint": "See hooks.checkpoint and hooks.export",
    "resume_from_checkpoint ignore_data_skip restore_callback_states_from_checkpoint": (
        "The same command resumes a run by itself, and trainer.base_model goes on from a model"
    ),
    "load_best_model_at_end": "Set hooks.early_stopping.patience",
    "metric_for_best_model": "Set monitor.metric",
    "greater_is_better": "Set monitor.mode",
    "push_to_hub hub_strategy hub_always_push hub_private_repo hub_revision": "Set publishing=huggingface",
    "hub_model_id": "Set publishing.repo_id",
    "hub_token": "Set HF_TOKEN",
    "report_to project trackio_space_id trackio_bucket_id trackio_static_space_id": "Add a hook, such as MLflow's",
    "disable_tqdm": "See hooks.progress",
    "do_train do_predict": "Set task",
    "do_eval": "Set data.valid or data.valid_fraction",
    "label_names": "Set data.label",
    "auto_find_batch_size": "Set trainer.args.per_device_train_batch_size, so that every machine has the same",
    "local_rank deepspeed fsdp fsdp_config parallelism_config": "Start several processes with torchrun",
    "remove_unused_columns prediction_loss_only batch_eval_metrics eval_do_concat_batches include_for_metrics": (
        "Remove it"
    ),
}
"""The TrainingArguments that the framework decides, each group with what to do in their place."""
_ADVICE_FOR_LORA = {
    "task_type": "It follows from data.text and data.label",
    "base_model_name_or_path": "Set trainer.model",
    "revision": "Set trainer.revision",
    "peft_type peft_version auto_mapping inference_mode megatron_config megatron_core runtime_config": "Remove it",
    "layer_replication alora_invocation_tokens arrow_config": "The export has the adapter merged in, so remove it",
}


@dataclass(frozen=True)
class Settings:
    """The keys under `trainer`. conf/trainer/transformers.yaml says what each means."""

    model: str | None
    revision: str | None
    base_model: str | None
    epochs: int
    max_length: int | None
    augment: Sequence[str]
    dtype: str
    args: Mapping[str, Any]
    lora: Mapping[str, Any] | None

    def __post_init__(self) -> None:
        faults = Faults()
        for section, given, advice in (("args", self.args, _ADVICE_FOR_ARGS), ("lora", self.lora, _ADVICE_FOR_LORA)):
            for names, fix in advice.items():
                for name in set(names.split()).intersection(given or ()):
                    faults.add(f"trainer.{section}.{name} is decided by the framework. {fix}.")
        for name in self.augment:
            if name not in AUGMENTATIONS:
                faults.add(f"trainer.augment: '{name}' is unknown. {suggest(name, AUGMENTATIONS)}")
        faults.raise_any()
