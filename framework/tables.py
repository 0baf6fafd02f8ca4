"""For trainer plugins that learn from tables: the same reader, split, schema and identity that XGBoost gets."""

from framework.data.dataset import Dataset, load_dataset
from framework.data.examples import Part
from framework.data.model import TableModel
from framework.data.schema import Schema
from framework.models.scoring import Scored

__all__ = ["Dataset", "Part", "Schema", "Scored", "TableModel", "load_dataset"]
