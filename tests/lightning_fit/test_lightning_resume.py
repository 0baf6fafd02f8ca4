"""A fit that is stopped and called again on new objects gives what an unbroken one gives."""

from pathlib import Path

import pytest
from safetensors.torch import load

from devtools.stored import history, outcome, read, result
from tests.lightning_fit.programs import CASES, Journal, assert_same, sabotaged, stop, train

pytestmark = pytest.mark.filterwarnings("ignore")


QUICK = {"accumulation", "plateau", "max_steps", "manual", "early stop", "average", "fields", "stream", "reloaded"}
SOME_SLOW = [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in CASES]


@pytest.mark.parametrize("case", SOME_SLOW)
def test_a_resume_within_an_epoch_is_exact(case, stored, caplog):
    unbroken = train(case, "unbroken")
    stop(case, len(history(stored("unbroken"))) // 2 + 1)
    resumed = train(case)

    assert outcome(stored()) == outcome(stored("unbroken"))
    assert_same(resumed.state_dict(), unbroken.state_dict())
    assert [line for line in caplog.messages if "exact" in line or "other values" in line] == [
        line for line in caplog.messages if "reload_dataloaders" in line
    ]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_resume_after_every_step_is_exact(case, stored):
    unbroken = train(case, "unbroken")
    for step in range(1, len(history(stored("unbroken"))) + 1):
        stop(case, step)
    train(case)
    rerun = train(case)

    assert outcome(stored()) == outcome(stored("unbroken"))
    assert_same(rerun.state_dict(), unbroken.state_dict())
    assert_same(load(read(stored(), "model/model.safetensors")), unbroken.state_dict())


@pytest.mark.parametrize("case", SOME_SLOW)
def test_without_chance_it_trains_as_lightning_does(case):
    trainer, plain, *data = CASES[case].build(by_chance=False)
    trainer.fit(plain, *data)
    ours = train(case, by_chance=False)

    assert_same(ours.state_dict(), plain.state_dict())
    assert_same(ours.trainer.callback_metrics, trainer.callback_metrics)
    assert (ours.trainer.global_step, ours.trainer.current_epoch) == (trainer.global_step, trainer.current_epoch)


def test_validation_and_the_end_of_an_epoch_happen_once(tmp_path):
    for step in (4, 5, 7):
        stop("plateau", step, more=[Journal(tmp_path)], max_epochs=2)
    for _ in range(2):
        train("plateau", more=[Journal(tmp_path)], max_epochs=2)

    expected = ["sanity", "validated 2", "validated 4", "ended 0", "validated 7", "validated 9", "ended 1"]
    assert Path("journal").read_text().splitlines() == expected


def test_an_error_resumes_from_the_last_checkpoint(stored):
    train("accumulation", "unbroken")
    with pytest.raises(Exception, match="sabotaged"):
        train("accumulation", settings=sabotaged("raise", 8) | {"hooks.checkpoint.every_n_steps": 3})
    train("accumulation")

    assert outcome(stored()) == outcome(stored("unbroken"))


@pytest.mark.parametrize("case", ["plateau", "average"])
def test_raising_max_epochs_extends_a_run(case, stored):
    train(case, "unbroken")
    train(case, max_epochs=1)
    train(case)

    assert outcome(stored()) == outcome(stored("unbroken"))


@pytest.mark.parametrize("steps", [3, 4])
def test_raising_max_steps_extends_a_run_even_within_an_epoch(steps, stored):
    unbroken = train("max_steps", "unbroken")
    short = train("max_steps", max_steps=steps)
    assert_same(train("max_steps", max_steps=steps).state_dict(), short.state_dict())

    assert_same(train("max_steps").state_dict(), unbroken.state_dict())
    assert history(stored())[-1] == history(stored("unbroken"))[-1]


@pytest.mark.parametrize("first_limit", [3, 9])
def test_an_early_stop_stays_stopped(first_limit, stored):
    stopped = train("early stop", max_epochs=first_limit)
    rerun = train("early stop", max_epochs=20)

    assert (result(stored())["step"], result(stored())["stopped_early"]) == (15, True)
    assert_same(rerun.state_dict(), stopped.state_dict())


def test_a_rerun_holds_the_averaged_weights_that_were_exported(stored):
    first = train("average")
    rerun = train("average", seed=2)

    assert_same(rerun.state_dict(), first.state_dict())
    assert_same(load(read(stored(), "model/model.safetensors")), first.state_dict())
