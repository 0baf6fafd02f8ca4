import pytest


@pytest.fixture
def train(cli, few_flights):
    """Trains a short run. More rounds give a better model, up to about 30."""

    def train(name, rounds, *settings, code=0):
        common = [*few_flights, "trainer.params.eta=0.05", "trainer.params.max_depth=2", "task.format=json"]
        return cli(*common, f"run.name={name}", f"trainer.rounds={rounds}", *settings, code=code)

    return train


@pytest.fixture
def status(cli):
    return lambda *settings: cli("task=status", "model.name=m", "task.format=json", *settings).json
