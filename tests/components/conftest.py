import pytest


@pytest.fixture
def train(cli, few_flights):
    """Runs the command on a few flights, with the components of `own_components.py` at hand."""

    def train(name, *settings, code=0):
        common = ["custom_imports=tests.components.own_components", "hooks.report=null", "trainer.rounds=6"]
        return cli(*few_flights, *common, f"run.name={name}", "task.format=json", *settings, code=code)

    return train
