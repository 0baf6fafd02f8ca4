"""The bare XGBoost script, and the ways in which people checkpoint, resume and sweep it by hand."""

import json
import signal
import sys
import time
from functools import partial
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


class SaveOnSigterm(xgb.callback.TrainingCallback):
    """Tells of each round on standard error. After SIGTERM it saves the model and exits."""

    def __init__(self, path: Path) -> None:
        self._path, self._is_stopped = path, False
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_is_stopped", True))

    def after_iteration(self, model: xgb.Booster, epoch: int, evals_log: Any) -> bool:
        if self._is_stopped:
            model.save_model(self._path)
            sys.exit(143)
        print(f"step {model.num_boosted_rounds()}/", file=sys.stderr)
        return False


def read(path: str, categories: dict[str, Any]) -> dict[str, Any]:
    table = pd.read_parquet(path)
    for name in table.select_dtypes(exclude="number"):
        table[name] = table[name].astype(categories.setdefault(name, table[name].astype("category").dtype))
    return {"label": table.pop("late"), "data": table, "enable_categorical": True}


def main(method: str, train_path: str, valid_path: str, rounds: str, params: str, argument: str) -> None:
    """`argument` is a folder in the bucket for `s3fs`, the model's file for `resume`, and the rates for `sweep`."""
    categories: dict[str, Any] = {}
    train = xgb.QuantileDMatrix(**read(train_path, categories))
    valid = xgb.DMatrix(**read(valid_path, categories))
    fit = partial(xgb.train, dtrain=train, evals=[(valid, "valid")], verbose_eval=False)
    if method == "sweep":
        for eta in argument.split(","):
            fit(json.loads(params) | {"eta": float(eta)}, num_boost_round=int(rounds)).save_model(f"{eta}.ubj")
    elif method == "resume":
        start = xgb.Booster(model_file=argument) if Path(argument).exists() else None
        left = int(rounds) - (start.num_boosted_rounds() if start else 0)
        saver = SaveOnSigterm(Path(argument))
        fit(json.loads(params), num_boost_round=left, xgb_model=start, callbacks=[saver]).save_model("final.ubj")
    else:
        savers = {"s3fs": lambda: UploadEveryRound(argument), "disk": lambda: SaveEveryRound(".", interval=1)}
        callbacks = [savers[method]()] if method in savers else []
        fit(json.loads(params), num_boost_round=int(rounds), callbacks=callbacks).save_model("final.ubj")
        size, [timed] = Path("final.ubj").stat().st_size, callbacks or [Timed()]
        print(json.dumps({"paused_seconds": timed.paused, "written": (timed.written + size) / size}))


if __name__ == "__main__":
    main(*sys.argv[1:])
