import pytest

SPACE = ["trainer.params.eta=tag(log,interval(0.01,0.5))", "trainer.params.max_depth=range(1,5)"]


@pytest.fixture(scope="session")
def tune(few_flights):
    """The overrides of a small study, without its space."""
    return ["task=tune", *few_flights, "trainer.rounds=16", "run.name=a", "task.format=json"]


@pytest.fixture(scope="session")
def study(tune):
    """The overrides of a study with more trials than the sampler draws at random."""
    return [*tune, *SPACE, "task.trials=13"]


@pytest.fixture(scope="session")
def unbroken(cli_in, study, tmp_path_factory):
    """That study's result, and its storage."""
    from devtools.stored import local

    folder = tmp_path_factory.mktemp("unbroken")
    return cli_in(folder, *study).json, local(folder / "runs")
