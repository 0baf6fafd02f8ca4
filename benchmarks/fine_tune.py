"""Fine-tunes a pretrained model onto S3, beside the same script without checkpoints. With a method, it is one trial."""

import argparse
import sys
from pathlib import Path
from typing import Any
from uuid import uuid4

from benchmarks.measure import alternating, hardware, measure, print_ratios
from devtools.s3_server import BUCKET, s3_server

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
METHODS = ("no checkpoints", "Transformers' save and an upload, four times", "ours")


def trial(method: str, steps: int) -> None:
    import torch
    from transformers import AutoModelForSequenceClassification, Trainer, TrainerCallback, TrainingArguments

    url = f"s3://{BUCKET}/{uuid4().hex}"

    class Upload(TrainerCallback):
        def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            import s3fs

            s3fs.S3FileSystem().put(f"out/checkpoint-{state.global_step}/", f"{url}/", recursive=True)

    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_pretrained(MODEL)
    # What the tokens say does not change the time.
    texts = [{"input_ids": row, "labels": row[0] % 2} for row in torch.randint(1000, 30000, (steps * 16, 64))]
    saving = {"save_steps": 0.25, "save_total_limit": 1} if method == METHODS[1] else {"save_strategy": "no"}
    args = TrainingArguments("out", per_device_train_batch_size=16, num_train_epochs=1, disable_tqdm=True, **saving)
    trainer = Trainer(model, args, train_dataset=texts, callbacks=[Upload()] if method == METHODS[1] else [])
    if method == "ours":
        from framework.embedded.transformers import train

        train(trainer, storage_url=url, run_name="a")
    else:
        trainer.train()
        trainer.save_model()


def main(steps: int, repeats: int) -> None:
    from huggingface_hub import snapshot_download

    print(hardware())
    snapshot_download(MODEL, allow_patterns=["config.json", "model.safetensors"])
    with s3_server() as server:
        environment = server.environment() | {"PYTHONPATH": str(Path(__file__).parents[1])}
        command = [sys.executable, __file__, "--steps", str(steps), "--method"]
        methods = {name: lambda name=name: measure([*command, name], environment) for name in METHODS}
        print_ratios(alternating(methods, repeats))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--method", choices=METHODS)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    trial(given.method, given.steps) if given.method else main(given.steps, given.repeats)
