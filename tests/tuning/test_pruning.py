"""The rule that stops unpromising trials."""

import json
import logging
import math
import pickle
from dataclasses import asdict
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from framework.contracts import Monitor
from framework.runs.study import Trial
from framework.tasks.tuning.pruning import Bar, Pruner, curve_of

LOSS = Monitor("valid/loss", "min")


def rows(values, every=1):
    """A history with a validation at every so many steps."""
    return [row for value in values for row in (*[{"train/loss": 1.0}] * (every - 1), {LOSS.metric: value})]


def falling(floor, length=100, rate=0.2):
    return [floor + math.exp(-rate * count) for count in range(1, length + 1)]


def trial(values, state="complete", monitor=LOSS, every=1):
    curve = curve_of(rows(values, every), monitor)
    return Trial(0, "run", {}, values[-1], len(values) * every, state, curve=curve)


def bar_of(*runs):
    return Bar.set_by([trial(values) for values in runs], LOSS)


def stop(bar, history):
    """The step at which a trial is pruned, or None."""
    return next((step for step in range(1, len(history)) if bar.prunes(history[:step])), None)


def test_a_curve_has_the_best_value_so_far_by_the_count_of_validations():
    history = rows([5, 3, 4, 2, 9, 9, 1], every=10)
    assert curve_of(history, LOSS) == [[1, 5], [2, 3], [3, 3], [4, 2], [6, 2], [7, 1]]


def test_a_curve_is_short_and_finite():
    curve = curve_of(rows([None, math.nan, -math.inf, *falling(1, 100_000)]), LOSS)
    assert len(curve) < 40
    assert curve[0][0] == 4
    assert json.loads(json.dumps(curve, allow_nan=False)) == curve
    assert curve_of([], LOSS) == curve_of(rows([None]), LOSS) == []


def test_nothing_is_pruned_until_two_trials_are_complete():
    earlier = [trial(falling(1)), trial(falling(1, 12), "pruned"), trial([None], "failed"), trial([None])]
    assert Bar.set_by(earlier, LOSS) == Bar(LOSS)
    assert stop(Bar(LOSS), rows(falling(9))) is None


@pytest.mark.parametrize(("length", "step"), [(3, 1), (20, 3), (50, 6), (100, 12), (1000, 128)])
@pytest.mark.parametrize(("mode", "sign"), [("min", 1), ("max", -1)])
def test_a_bad_trial_stops_after_the_warmup_and_a_good_one_goes_on(length, step, mode, sign):
    monitor = Monitor(LOSS.metric, mode)
    good, fair, poor, bad = ([sign * value for value in falling(floor, length)] for floor in (1, 2, 3, 4))
    bar = Bar.set_by([trial(values, monitor=monitor) for values in (fair, poor)], monitor)
    assert stop(bar, rows(bad)) == step
    assert stop(bar, rows(good)) is None


def test_a_slow_start_that_gains_fast_goes_on():
    fast, slow = falling(1, rate=0.5), falling(0.9, rate=0.08)
    assert slow[11] > fast[11]
    assert stop(bar_of(fast, fast), rows(slow)) is None


def test_a_trial_that_matches_the_record_goes_on_though_it_gains_no_more():
    slow = falling(1, rate=0.08)
    assert stop(bar_of(slow, slow), rows([0.99] * 100)) is None


def test_trials_that_went_on_to_overfit_do_not_stop_one_that_will_end_better():
    overfit = [value + count / 100 for count, value in enumerate(falling(1))]
    assert stop(bar_of(overfit, overfit), rows(falling(1.8, rate=0.1))) is None


def test_a_tie_is_not_pruned():
    assert stop(bar_of(*[falling(0.1)] * 7), rows(falling(0.1))) is None


@pytest.mark.parametrize("value", [None, math.nan, math.inf])
def test_a_trial_without_a_finite_value_is_pruned(value):
    assert stop(bar_of(falling(1), falling(2)), rows([value] * 100)) == 12


def test_pruned_trials_count_at_the_rungs_that_they_reached():
    earlier = [trial(falling(1)), trial(falling(2)), *[trial(falling(9, 12), "pruned")] * 19]
    assert stop(Bar.set_by(earlier, LOSS), rows(falling(5))) == 16


def test_other_batch_sizes_are_compared_epoch_by_epoch():
    bar = Bar.set_by([trial([3, 2, 1], every=10), trial([4, 3, 2], every=25)], LOSS)
    assert stop(bar, rows([5, 4, 3], every=40)) == 40
    assert stop(bar, rows([3.4, 3.3, 3.2], every=7)) == 14
    assert stop(bar, rows([3.4, 2, 0.5], every=40)) is None


def test_a_trial_that_stopped_early_still_sets_the_bar():
    bar = bar_of(falling(1, 100), falling(3, 1000))
    assert stop(bar, rows(falling(2, 5000))) == 128
    assert stop(bar, rows(falling(0.99, 5000))) is None


def test_the_bar_is_the_same_from_stored_records_and_in_another_process():
    earlier = [trial(falling(1)), trial(falling(2)), trial(falling(3, 12), "pruned")]
    stored = [Trial(**json.loads(json.dumps(asdict(each)))) for each in earlier]
    assert pickle.loads(pickle.dumps(Bar.set_by(stored, LOSS))) == Bar.set_by(earlier, LOSS)


def test_the_cost_is_linear_in_the_length():
    looks = 0

    class Row(dict):
        def __contains__(self, name):
            nonlocal looks
            looks += 1
            return super().__contains__(name)

    bar, history = bar_of(falling(2, 5000), falling(3, 5000)), []
    for row in rows(falling(1, 5000)):
        history.append(Row(row))
        assert not bar.prunes(history)
    assert looks < 20 * 5000


@pytest.mark.parametrize(("floor", "total_steps", "stops"), [(9, 100, 1), (9, 12, 0), (0, 100, 0)])
def test_the_hook_stops_a_bad_trial_unless_it_is_over(floor, total_steps, stops, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("framework"), "propagate", True)
    caplog.set_level(logging.INFO, "framework")
    hook = Pruner(bar_of(falling(1), falling(2)))
    run = Mock(step=12, history=rows(falling(floor, 12)), plan=SimpleNamespace(total_steps=total_steps))
    hook.after_step(run)
    assert run.request_stop.call_count == stops
    assert ("Pruned at step 12" in caplog.text) == bool(stops)
    assert not hook.identity()
    assert not hook.state_dict()


def test_a_trial_near_its_end_is_left_to_finish():
    assert stop(bar_of(falling(1), falling(1)), rows([*falling(1, 64), *[falling(1)[63]] * 36])) is None


def test_the_second_best_passes_the_early_rungs_only():
    earlier = [falling(floor) for floor in range(1, 22)]
    assert stop(bar_of(*earlier), rows(falling(1.5))) == 24


def test_a_better_trial_goes_on_where_all_gain_most_at_the_end():
    """As under a schedule that lowers the learning rate, no forecast comes near the record."""
    usual, better = ([*falling(floor + 1, 90), *[floor] * 10] for floor in (1, 0.99))
    assert stop(bar_of(usual, usual), rows(better)) is None
