"""A bare Optuna script: given trials of XGBoost on one shared matrix, with no pruning and nothing saved."""

import json
import sys
from typing import Any

import optuna
import pandas as pd
import xgboost as xgb


def read(path: str, categories: dict[str, Any]) -> dict[str, Any]:
    table = pd.read_parquet(path)
    for name in table.select_dtypes(exclude="number"):
        table[name] = table[name].astype(categories.setdefault(name, table[name].astype("category").dtype))
    return {"label": table.pop("late"), "data": table, "enable_categorical": True}


def main(train_path: str, valid_path: str, rounds: str, trials: str) -> None:
    """`trials` is a JSON list with each trial's parameters."""
    categories: dict[str, Any] = {}
    train = xgb.QuantileDMatrix(**read(train_path, categories))
    valid = xgb.DMatrix(**read(valid_path, categories))

    def objective(trial: optuna.Trial) -> float:
        params = {
            "objective": "binary:logistic",
            "seed_per_iteration": True,  # as ours does, so that both sample alike
            "eta": trial.suggest_float("eta", 0.02, 0.3, log=True),
            "max_depth": trial.suggest_int("max_depth", 3, 10),
            "min_child_weight": trial.suggest_float("min_child_weight", 1, 30, log=True),
            "subsample": trial.suggest_float("subsample", 0.6, 1),
            "colsample_bytree": trial.suggest_float("colsample_bytree", 0.5, 1),
            "lambda": trial.suggest_float("lambda", 0.1, 10, log=True),
        }
        history: dict[str, Any] = {}
        xgb.train(params, train, int(rounds), evals=[(valid, "valid")], evals_result=history, verbose_eval=False)
        return float(history["valid"]["logloss"][-1])

    given = json.loads(trials)
    study = optuna.create_study()
    for params in given:
        study.enqueue_trial(params)
    study.optimize(objective, n_trials=len(given))
    if [trial.params for trial in study.trials] != given:
        sys.exit("These are not the trials that were given. Make this script's space the default one again.")
    print(json.dumps({"best": {"number": study.best_trial.number, "value": study.best_value}}))


if __name__ == "__main__":
    main(*sys.argv[1:])
