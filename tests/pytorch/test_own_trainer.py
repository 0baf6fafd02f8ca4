"""`train` around a `transformers.Trainer`."""

import pickle
import shutil

import pytest
import torch
import yaml
from peft import PeftModel
from torch.utils.data import IterableDataset
from transformers import (
    AutoModelForSequenceClassification,
    EarlyStoppingCallback,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

from devtools.stored import everything, history, outcome, result, steps
from framework import HOOKS, ConfigError, Hook
from framework.embedded.transformers import train
from tests.pytorch.trainer_program import TOKENS, Sentences, build, main, tiny_model

BEST = {"load_best_model_at_end": True, "save_strategy": "epoch"}


class Stream(IterableDataset):
    def __iter__(self):
        return (Sentences()[index] for index in range(56))


def logits(model):
    return model.eval()(TOKENS).logits


def same(first, second):
    return torch.equal(logits(first), logits(second))


def test_without_chance_it_trains_as_the_trainer_does(tmp_path, runs):
    plain, durable = (build(tmp_path, tiny_model(dropout=0), data=Sentences(is_augmented=False)) for _ in range(2))
    expected = plain.train()
    output = train(durable, storage_url=runs.url, run_name="run")
    assert same(durable.model, plain.model)
    assert output[:2] == expected[:2]
    logged = {row["step"]: row["loss"] for row in plain.state.log_history if "loss" in row}
    assert {
        step: row["train/loss"] for step, row in enumerate(history(runs / "run"), 1) if "train/loss" in row
    } == logged
    assert same(AutoModelForSequenceClassification.from_pretrained(tmp_path / "runs/run/model"), plain.model)


CASES = {
    "usual": dict,
    "lora, and back to the best": lambda: {"lora": 2, **BEST},
    "evaluation by steps": lambda: {"eval_strategy": "steps", "eval_steps": 5, "eval_on_start": True, "bf16": True},
    "plateau": lambda: {"lr_scheduler_type": "reduce_lr_on_plateau", "metric_for_best_model": "accuracy"},
    "stream": lambda: {"data": Stream(), "max_steps": 10},
}


@pytest.mark.parametrize("case", CASES)
def test_a_stop_at_any_step_gives_the_same_model_and_unpickles_nothing(runs, stop_at, monkeypatch, case):
    unbroken, expected = main(runs.url, "unbroken", **CASES[case]())
    for owner, name in [(pickle, "load"), (pickle, "loads"), (torch, "load")]:
        monkeypatch.delattr(owner, name)
    for step in [2, 4, 6, 9]:
        with pytest.raises(SystemExit, match="143"):
            main(runs.url, settings=stop_at(step), **CASES[case]())
        assert steps(runs / "run")[-1] == step
    for _ in ("resumed", "finished before"):
        trainer, output = main(runs.url, **CASES[case]())
        assert outcome(runs / "run") == outcome(runs / "unbroken")
        assert same(trainer.model, unbroken.model)
        assert output[:2] == expected[:2]
        assert len(trainer.state.log_history) == len(unbroken.state.log_history)


def test_early_stopping_keeps_its_count_and_the_best_model_is_exported(tmp_path, runs, stop_at):
    def options():  # the loss falls, so by this rule the first evaluation stays the best
        rule = {"metric_for_best_model": "loss", "greater_is_better": True, **BEST}
        return {"callbacks": [EarlyStoppingCallback(2)], "num_train_epochs": 9, "learning_rate": 0.003, **rule}

    with pytest.raises(SystemExit):
        main(runs.url, settings=stop_at(9), **options())
    for _ in ("resumed", "finished before"):
        trainer, output = main(runs.url, **options())
        stored = result(runs / "run")
        assert (output.global_step, stored["step"], stored["best_step"], stored["stopped_early"]) == (12, 12, 4, True)
        assert trainer.evaluate()["eval_loss"] == stored["metrics"]["valid/loss"]
        assert same(AutoModelForSequenceClassification.from_pretrained(tmp_path / "runs/run/model"), trainer.model)


def test_our_early_stopping_goes_by_the_trainers_rule_or_is_refused(tmp_path, runs):
    options = {"metric_for_best_model": "loss", "greater_is_better": True, "learning_rate": 0.003, **BEST}
    stopping = {"hooks.early_stopping.patience": 1}
    for other in ({"monitor.metric": "valid/accuracy"}, {"monitor.mode": "min"}):
        with pytest.raises(ConfigError, match="goes by the max of valid/loss, but early stopping by"):
            main(runs.url, settings=stopping | other, **options)
    with pytest.raises(ConfigError, match="Remove min_delta"):
        main(runs.url, settings=stopping | {"hooks.early_stopping.min_delta": 0.01}, **options)
    assert not everything(runs)

    trainer, _ = main(runs.url, settings=stopping, **options)
    assert (result(runs / "run")["step"], result(runs / "run")["best_step"]) == (8, 4)
    assert same(AutoModelForSequenceClassification.from_pretrained(tmp_path / "runs/run/model"), trainer.model)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"monitor.mode": "min"}, ("valid/accuracy", "min")),
        ({"monitor": {"mode": "min"}}, ("valid/accuracy", "min")),
        ({"monitor.metric": "valid/loss"}, ("valid/loss", "min")),
        ({"monitor": {"metric": "valid/loss"}}, ("valid/loss", "min")),
    ],
)
def test_the_trainers_metric_is_the_default_unless_another_is_named(runs, settings, expected):
    main(runs.url, settings=settings, metric_for_best_model="accuracy", num_train_epochs=1)
    monitor = yaml.safe_load(runs.get("run/config.yaml"))["monitor"]
    assert (monitor["metric"], monitor["mode"]) == expected


def test_a_metric_in_place_of_the_monitor_section_is_refused(runs):
    with pytest.raises(ConfigError, match="monitor"):
        main(runs.url, settings={"monitor": "valid/loss"}, metric_for_best_model="accuracy")


@HOOKS.register_module("second_is_best")
class SecondIsBest(Hook):
    def after_step(self, run):
        if run.step == 2:
            run.mark_best()


def test_a_hook_cannot_overrule_the_trainers_best_step(runs):
    with pytest.raises(ConfigError, match="A hook has marked step 2 as the best"):
        main(runs.url, settings={"hooks.mine.type": "second_is_best"}, **BEST)


@pytest.mark.parametrize("lora", [None, 2])
def test_a_checkpoint_can_be_named_as_a_model(tmp_path, runs, cli, lora):
    trainer, _ = main(runs.url, lora=lora)
    cli("task=publish", "task.model=runs/run@12", "publishing=folder", "publishing.destination=copy")
    exported = outcome(runs / "run")
    shutil.rmtree(tmp_path / "runs/run/model")
    main(runs.url, lora=lora)  # as after a kill between the last checkpoint and the export
    assert outcome(runs / "run") == exported
    for folder in (tmp_path / "runs/run/model", tmp_path / "copy"):
        if lora:
            assert same(PeftModel.from_pretrained(tiny_model(), folder), trainer.model)
        else:
            assert same(AutoModelForSequenceClassification.from_pretrained(folder), trainer.model)


def test_changed_settings_are_refused_by_name(runs):
    main(runs.url, lora=2, num_train_epochs=1)
    stored = everything(runs / "run")
    changes = {
        "args.learning_rate": {"learning_rate": 0.1},
        "args.weight_decay": {"weight_decay": 0.1},
        "args.max_grad_norm": {"max_grad_norm": 0},
        "args.num_train_epochs": {"num_train_epochs": 2},
        "config.hidden_dropout_prob": {"model": tiny_model(dropout=0)},
        "peft.r": {"lora": 4},
        "loader.samples": {"data": Sentences(87)},
    }
    for name, change in changes.items():
        with pytest.raises(ConfigError, match=name):
            main(runs.url, **{"lora": 2, "num_train_epochs": 1} | change)
    main(runs.url, lora=2, num_train_epochs=1, save_steps=7, hub_token="hf_not_to_be_stored")
    assert everything(runs / "run") == stored


def test_a_constant_schedule_can_be_extended(runs):
    for name, epochs in [("run", 1), ("run", 2), ("unbroken", 2)]:
        main(runs.url, name, num_train_epochs=epochs, lr_scheduler_type="constant")
    assert outcome(runs / "run") == outcome(runs / "unbroken")


def test_other_data_of_the_same_size_gets_a_warning(runs, caplog):
    main(runs.url, num_train_epochs=1)
    main(runs.url, num_train_epochs=1)
    assert "other values" not in caplog.text
    main(runs.url, num_train_epochs=1, data=Sentences(is_augmented=False))
    assert "other values for the training data" in caplog.text


def test_what_cannot_work_is_named_at_the_start(runs, caplog):
    class Uploading(TrainerCallback):
        token = None

        def on_save(self, args, state, control, **_):
            raise AssertionError

    with pytest.raises(ConfigError, match="auto_find_batch_size"):
        main(runs.url, auto_find_batch_size=True)
    assert not everything(runs)

    callback = Uploading()
    callback.token = "a-field-that-never-changes"
    main(runs.url, num_train_epochs=1, callbacks=[callback])
    assert "Uploading.on_save is never called" in caplog.text
    assert not any(callback.token.encode() in content for content in everything(runs).values())


class Arguments(TrainingArguments):
    def __init__(self, *arguments, alpha, **keywords):
        super().__init__(*arguments, **keywords)
        self.alpha = alpha


class Weighted(Trainer):
    def __init__(self, output, weights=(1.0, 1.0), alpha=0.5):
        args = Arguments(output, alpha=alpha, num_train_epochs=1, learning_rate=0.01, use_cpu=True)
        super().__init__(tiny_model(), args, train_dataset=Sentences(40))
        self.weights = torch.tensor(weights)
        self.beta = 1.0

    def compute_loss(self, model, inputs, **_):
        self.beta *= self.args.alpha
        model.dropout.p *= 0.9
        self.webhook = "https://hooks.example.org/not-to-be-stored"
        return self.beta * torch.nn.functional.cross_entropy(model(**inputs).logits, inputs["labels"], self.weights)


def test_a_subclass_keeps_its_fields_and_its_settings_are_compared(tmp_path, runs, stop_at, caplog):
    train(Weighted(tmp_path), storage_url=runs.url, run_name="unbroken")
    with pytest.raises(SystemExit):
        train(Weighted(tmp_path), storage_url=runs.url, run_name="run", settings=stop_at(2))
    train(Weighted(tmp_path), storage_url=runs.url, run_name="run")
    assert outcome(runs / "run") == outcome(runs / "unbroken")
    assert "other values" not in caplog.text
    assert "Weighted.webhook changes in training, and a checkpoint cannot hold it" in caplog.text

    train(Weighted(tmp_path, weights=(1.0, 9.0)), storage_url=runs.url, run_name="run")
    assert "other values for Weighted.weights" in caplog.text
    with pytest.raises(ConfigError, match=r"args\.alpha"):
        train(Weighted(tmp_path, alpha=0.9), storage_url=runs.url, run_name="run")


def test_the_same_trainer_can_be_called_again_after_a_stop(tmp_path, runs, stop_at):
    main(runs.url, "unbroken")
    trainer = build(tmp_path)
    with pytest.raises(SystemExit):
        train(trainer, storage_url=runs.url, run_name="run", settings=stop_at(6))
    train(trainer, storage_url=runs.url, run_name="run")
    assert outcome(runs / "run") == outcome(runs / "unbroken")
