"""With LoRA, a new best step adds only its adapter to the checkpoints."""

from devtools.saboteur import sabotage
from devtools.stored import outcome, read, result


def test_the_best_adapter_survives_a_resume_and_is_merged_into_the_export(cli, on_texts, runs, tmp_path):
    lora = ["trainer.lora.r=2", "trainer.epochs=4", "trainer.args.learning_rate=0.01"]
    # No loss falls by 9, so the first epoch stays the best.
    best = ["hooks.early_stopping.patience=2", "monitor.metric=valid/loss", "hooks.early_stopping.min_delta=9"]
    settings = [*on_texts, *lora, *best, "retention=all", "hooks.checkpoint.every_n_epochs=1"]
    cli(*settings, "run.name=unbroken")
    ended = result(runs / "unbroken")
    assert ended["best_step"] < ended["step"] - 1

    cli(*settings, "run.name=a", *sabotage("SIGTERM", ended["best_step"] + 1), code=143)
    cli(*settings, "run.name=a")
    assert outcome(runs / "a") == outcome(runs / "unbroken")
    weights = read(runs / "a", "model/model.safetensors")
    cli("task=publish", f"task.model=runs/a@{ended['best_step']}", "publishing=folder", "publishing.destination=best")
    assert (tmp_path / "best/model.safetensors").read_bytes() == weights
    assert not [part for part in (tmp_path / "runs/a/checkpoints").iterdir() if part.read_bytes() == weights]
