"""A plugin finds the libraries that it shares with the command as it would in any other program."""

HOOK = """
from framework import HOOKS, Hook


@HOOKS.register_module("baseline")
class Baseline(Hook):
    def before_run(self, run):
        from xgboost import XGBClassifier  # only now, after the trainer has imported XGBoost

        rows, labels = [[0], [1]] * 10, [0, 1] * 10
        run.outcomes["baseline"] = XGBClassifier(n_estimators=2).fit(rows, labels).score(rows, labels)
"""


def test_a_hook_can_use_xgboosts_estimators(command, few_flights, tmp_path):
    (tmp_path / "my_baseline.py").write_text(HOOK)
    plugin = ["custom_imports=my_baseline", "+hooks.baseline.type=baseline"]
    assert command(*few_flights, *plugin, "trainer.rounds=1", "task.format=json").json["baseline"] == 1
