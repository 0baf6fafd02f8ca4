"""The example of docs/fine-tuning.md, which downloads two real models and trains them on real text."""

import json
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
import transformers

PAGE = (Path(__file__).parents[2] / "docs/fine-tuning.md").read_text()


def history_of(run, metric):
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [row[metric] for row in rows if metric in row]


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_example_learns(command, real_hub, tmp_path):
    name, script = re.search(r'```python title="(.+?)"\n(.*?)```', PAGE, re.DOTALL).groups()
    (tmp_path / name).write_text(script)
    for line in filter(None, re.search(r"```sh\n(.*?)```", PAGE, re.DOTALL)[1].replace("\\\n", "").splitlines()):
        running = command.start_python(*shlex.split(line)[1:], env=real_hub)
        running.process.wait()  # it may take longer than `finish` allows
        running.finish()

    runs = tmp_path / "runs"
    assert history_of(runs / "packages", "valid/accuracy")[-1] > 0.8
    agree = (
        pd.read_csv(tmp_path / "predictions.csv")["prediction"] == pd.read_csv(tmp_path / "docstrings.csv")["package"]
    )
    assert agree.mean() > 0.9
    classify = transformers.pipeline("text-classification", str(runs / "packages/model"))
    assert classify("Return the MIME type of the message's attachment.")[0]["label"] == "email"
    first, *_, last = history_of(runs / "writer", "valid/loss")
    assert last < first - 0.05
    writes = transformers.pipeline("text-generation", str(runs / "writer/model"))
    assert len(writes("Return the", max_new_tokens=5, do_sample=False)[0]["generated_text"].split()) > 2
