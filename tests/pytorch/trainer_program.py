"""A user's script around `transformers.Trainer`. Its options come as JSON on the command line."""

import json
import random
import sys
import time
from pathlib import Path

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from torch.utils.data import Dataset
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainerCallback, TrainingArguments

from devtools.saboteur import die_once_stored
from framework.embedded.transformers import train

TOKENS = torch.randint(1, 30, (88, 8), generator=torch.Generator().manual_seed(1))
LABELS = (TOKENS[:, 0] > 15).long()


class Sentences(Dataset):
    """Hides tokens by chance, drawing from each of the three global generators."""

    def __init__(self, rows=88, is_augmented=True):
        self.rows = rows
        self.is_augmented = is_augmented

    def __len__(self):
        return self.rows

    def __getitem__(self, index):
        tokens = TOKENS[index].clone()
        if self.is_augmented:
            tokens[[random.randrange(8), np.random.randint(8), int(torch.randint(8, ()))]] = 0
        return {"input_ids": tokens, "labels": LABELS[index]}


class Shrinking(TrainerCallback):
    """Shapes the model by counts that it keeps in plain fields."""

    def __init__(self):
        self.epochs = 0
        self.evaluations = []

    def on_epoch_begin(self, args, state, control, **_):
        self.epochs += 1

    def on_evaluate(self, args, state, control, metrics, **_):
        self.evaluations.append(metrics["eval_loss"])

    def on_step_end(self, args, state, control, model, **_):
        last = [each for each in model.parameters() if each.requires_grad][-1]
        last.data *= 1 - 0.01 * (self.epochs + len(self.evaluations))


def trouble(run_url=None, kill=None, stall=None):
    """`kill` names the step in whose accumulation the process dies. `stall` names the one whose evaluation hangs."""

    class Trouble(TrainerCallback):
        def on_substep_end(self, args, state, control, **_):
            if state.global_step + 1 == kill:
                die_once_stored(run_url, state.global_step)

        def on_prediction_step(self, args, state, control, **_):
            if state.global_step == stall:
                Path(f"validating-{args.process_index}").touch()
                time.sleep(600)

    return Trouble()


def accuracy(evaluated):
    return {"accuracy": (evaluated.predictions.argmax(1) == evaluated.label_ids).mean()}


def tiny_model(dropout=0.1, seed=0):
    torch.manual_seed(seed)
    sizes = {"vocab_size": 30, "hidden_size": 16, "intermediate_size": 16, "max_position_embeddings": 8}
    chance = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    return BertForSequenceClassification(BertConfig(num_hidden_layers=1, num_attention_heads=2, **sizes, **chance))


def build(output, model=None, lora=None, data=None, callbacks=(), run_url=None, kill=None, stall=None, **arguments):
    """With one process, an epoch has 11 batches in 4 steps."""
    model = tiny_model() if model is None else model
    if lora:
        targets = ["query", "key", "value", "dense"]
        model = get_peft_model(model, LoraConfig(task_type="SEQ_CLS", r=lora, lora_dropout=0.1, target_modules=targets))
    usual = {"num_train_epochs": 3, "learning_rate": 0.01, "gradient_accumulation_steps": 3, "logging_steps": 5}
    usual |= {"eval_strategy": "epoch", "use_cpu": True, "disable_tqdm": True, "label_names": ["labels"]}
    return Trainer(
        model,
        TrainingArguments(str(output), **usual | arguments),
        train_dataset=Sentences() if data is None else data,
        eval_dataset=Sentences(24, is_augmented=False),
        compute_metrics=accuracy,
        callbacks=[Shrinking(), trouble(run_url, kill, stall), *callbacks],
    )


def main(url, name="run", workers=0, settings=None, **options):
    trainer = build(f"{url}-output", run_url=f"{url}/{name}", dataloader_num_workers=workers, **options)
    settings = {"hooks.checkpoint.every_n_steps": 1, **(settings or {})}
    return trainer, train(trainer, storage_url=url, run_name=name, settings=settings)


if __name__ == "__main__":
    trained, _ = main(**json.loads(sys.argv[1]))
    sys.stdout.write(f"{sum(each.sum().item() for each in trained.model.parameters())}\n")
