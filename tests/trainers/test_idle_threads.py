"""How long XGBoost's idle threads poll, as libgomp itself reports it."""

import os
import re
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux's XGBoost uses libgomp")

PROGRAM = """
import pathlib, sys
from framework.trainers.xgboost import process
process._HYPER_THREADING = pathlib.Path(sys.argv[1])
process.import_xgboost()
import xgboost
"""
DEFAULT = "300000"


@pytest.mark.parametrize(
    ("is_active", "chosen", "polls"),
    [("1\n", {}, "10000"), ("0\n", {}, DEFAULT), (None, {}, DEFAULT), ("1\n", {"GOMP_SPINCOUNT": "7"}, "7")],
    ids=["hyper-threading", "a core each", "not known", "the user's choice"],
)
def test_threads_sleep_sooner_only_where_they_share_cores(tmp_path, is_active, chosen, polls):
    if is_active:
        (tmp_path / "active").write_text(is_active)
    inherited = {name: value for name, value in os.environ.items() if name not in ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY")}
    environment = inherited | chosen | {"OMP_DISPLAY_ENV": "verbose"}
    command = [sys.executable, "-c", PROGRAM, tmp_path / "active"]
    said = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stderr
    assert set(re.findall(r"GOMP_SPINCOUNT = '(\d+)'", said)) == {polls}
