"""What each sweep expression means as a dimension of a search."""

import pytest

from framework import Monitor
from framework.config.space import space_of
from framework.runs.study import Trial
from framework.tasks.tuning.sampling import propose

LOSS = Monitor("valid/loss", "min")


def searched(expression, trials, loss=lambda value: 0.0):
    """The values that a study draws, in order. A loss of None fails the trial."""
    space = space_of([f"vars.x={expression}"])
    ended = []
    for number in range(trials):
        params = propose(space, LOSS, 0, ended, [])
        value = loss(params["vars.x"])
        ended.append(Trial(number, "", params, value, 1, "failed" if value is None else "complete"))
    return [trial.params["vars.x"] for trial in ended]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("range(3,6)", [3, 4, 5]),
        ("range(6,0,-2)", [2, 4, 6]),
        ("range(0.1,0.4,0.1)", [0.1, 0.2, 0.3]),
        ("int(interval(1,3))", [1, 2, 3]),
        ("tag(log,range(1,4))", [1, 2, 3]),
        ("1,true,1.0", [1, True, 1.0]),
        ("shuffle(choice([1,2],{a:b},c))", [[1, 2], {"a": "b"}, "c"]),
        ("null,3", [None, 3]),
    ],
)
def test_the_values(expression, expected):
    assert set(map(repr, searched(expression, 25))) == set(map(repr, expected))
    [dimension] = space_of([f"vars.x={expression}"]).values()
    assert space_of([f"vars.x={dimension.expression}"]) == {"vars.x": dimension}


def test_a_log_interval_spreads_over_its_decades():
    drawn = searched("tag(log,interval(1e-8,1))", 10)
    assert 1e-8 <= min(drawn) < 1e-5
    assert len(set(drawn)) == 10


def test_a_narrow_interval_is_not_rounded_away():
    drawn = searched("interval(0.99990,0.99999)", 10)
    assert len(set(drawn)) == 10
    assert all(0.9999 <= value <= 0.99999 for value in drawn)


def test_the_search_closes_in_on_the_best_and_leaves_what_fails():
    late = searched("interval(0,10)", 40, lambda x: None if x > 6 else abs(x - 2))[25:]
    assert sum(abs(x - 2) < 1 for x in late) > len(late) / 2
    assert sum(x > 6 for x in late) < len(late) / 4
