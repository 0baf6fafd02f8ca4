"""The facts about a training that the framework itself acts on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, Self

from framework.contracts.model import Problem


@dataclass(frozen=True)
class Facts:
    """The keys of `Plan.facts` and `Release.facts` that have a meaning. Each is optional.

    Those are plain mappings, since they are stored as JSON and a plugin may add keys of its own.
    Code that acts on a fact reads it through `Facts.of`.
    """

    data: str | None = None
    """The data's name. It is also the model's name in the registry, unless `model.name` is set."""
    library: str | None = None
    """The library that trains, as the Hub spells it."""
    input: Literal["table", "images", "text"] | None = None
    base_model: str | None = None
    """The Hub id of the pretrained model that is fine-tuned."""
    problem: Problem | None = None
    label: str | None = None
    """The column that holds the truth."""
    classes: Sequence[Any] = ()
    numeric_columns: Sequence[str] = ()
    category_columns: Sequence[str] = ()
    date_columns: Sequence[str] = ()
    training_rows: int | None = None
    validation_rows: int | None = None
    validation_digest: str | None = None
    """A hash of the validation rows' places in their input, and of their labels."""
    test_digest: str | None = None
    """The number of rows in `data.test`, and a hash of them."""
    split: Mapping[str, Any] | None = None
    """The `data` settings by which the validation rows were split off."""
    objective: str | None = None
    metric_params: Mapping[str, Any] | None = None
    """What to pass to the model's `training_metrics`. Giving it says that the model has that method."""
    metric_components: Mapping[str, Mapping[str, Any]] | None = None
    """For each reported metric that is a component, by name: its `mode`, and the `settings` that build it."""
    settings: Mapping[str, Any] | None = None
    """The settings to show on the card, if they are not the trainer's own keys."""
    can_score: bool = True
    """False if the export cannot be loaded to predict. The gate then knows before training."""

    base_version: str | None = None
    """Added by the framework: the version in the registry that training went on from."""
    best_step: int | None = None
    """Added by the framework: the step of the exported model, if a hook marked one as the best."""
    is_interim: bool = False
    """Added by the framework: whether training is still under way."""

    @classmethod
    def of(cls, facts: Mapping[str, Any]) -> Self:
        """Pick the known keys. One that holds None counts as not given."""
        given = {field.name: facts.get(field.name) for field in fields(cls)}
        known: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        return cls(**known)
