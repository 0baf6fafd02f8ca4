"""The bare XGBoost script, and the two ways in which people checkpoint it by hand."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import pandas as pd
import xgboost as xgb


class Timed(xgb.callback.TrainingCallback):
    paused = 0.0
    written = 0


class UploadEveryRound(Timed):
    def __init__(self, url: str) -> None:
        import s3fs

        self._fs, self._url = s3fs.S3FileSystem(), url

    def after_iteration(self, model: xgb.Booster, epoch: int, evals_log: Any) -> bool:
        started, saved = time.perf_counter(), bytes(model.save_raw("ubj"))
        self._fs.pipe_file(f"{self._url}/{epoch}.ubj", saved)
        if epoch >= 5:
            self._fs.rm_file(f"{self._url}/{epoch - 5}.ubj")
        self.paused, self.written = self.paused + time.perf_counter() - started, self.written + len(saved)
        return False


class SaveEveryRound(xgb.callback.TrainingCheckPoint, Timed):
    def after_iteration(self, model: xgb.Booster, epoch: int, evals_log: Any) -> bool:
        started = time.perf_counter()
        super().after_iteration(model, epoch, evals_log)
        self.paused += time.perf_counter() - started
        for saved in Path().glob("model_*"):  # all of them together would fill the disk
            self.written += saved.stat().st_size
            saved.unlink()
        return False


def read(path: str, categories: dict[str, Any]) -> dict[str, Any]:
    table = pd.read_parquet(path)
    for name in table.select_dtypes(exclude="number"):
        table[name] = table[name].astype(categories.setdefault(name, table[name].astype("category").dtype))
    return {"label": table.pop("late"), "data": table, "enable_categorical": True}


def main(method: str, train_path: str, valid_path: str, rounds: str, params: str, url: str) -> None:
    categories: dict[str, Any] = {}
    train = xgb.QuantileDMatrix(**read(train_path, categories))
    valid = xgb.DMatrix(**read(valid_path, categories))
    callback = (
        UploadEveryRound(url) if method == "s3fs" else SaveEveryRound(".", interval=1) if method == "disk" else None
    )
    options = {"evals": [(valid, "valid")], "verbose_eval": False, "callbacks": [callback] if callback else []}
    xgb.train(json.loads(params), train, int(rounds), **options).save_model("final.ubj")
    size, timed = Path("final.ubj").stat().st_size, callback or Timed()
    print(json.dumps({"paused_seconds": timed.paused, "written": (timed.written + size) / size}))


if __name__ == "__main__":
    main(*sys.argv[1:])
