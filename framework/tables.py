"""For trainer plugins that learn from tables: the same reader, split, schema and identity that XGBoost gets."""

from framework.data.dataset import Dataset, load_dataset
from framework.data.examples import Part
from framework.data.model import TableModel
from framework.data.portable import CannotExportError, Engine, Forest, Leaf, Link, Split
from framework.data.schema import Schema
from framework.models.exporting.mlflow_folder import as_mlflow
from framework.models.scoring import Scored

__all__ = [
    "CannotExportError",
    "Dataset",
    "Engine",
    "Forest",
    "Leaf",
    "Link",
    "Part",
    "Schema",
    "Scored",
    "Split",
    "TableModel",
    "as_mlflow",
    "load_dataset",
]
