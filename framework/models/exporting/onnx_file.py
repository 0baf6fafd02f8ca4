"""A model as one ONNX file, from the raw columns to those that `task=predict` writes."""

import numpy as np

from framework.contracts import Model
from framework.data.portable import Link
from framework.models.exporting import rules
from framework.models.exporting.graph import Graph
from framework.models.exporting.onnx_check import check
from framework.models.exporting.onnx_features import add_features
from framework.models.exporting.onnx_trees import add_margins

FILE = "model.onnx"


def as_onnx(model: Model) -> dict[str, bytes]:
    """The export's file by its name, checked against the model. Raises CannotExportError if there can be none."""
    model = rules.exportable(model)
    forest = model.forest()
    width = len(forest.base)
    graph = Graph()
    margins = add_margins(graph, add_features(graph, model.schema), forest, model.schema)
    scores = graph.cast(_linked(graph, margins, forest.link, width), forest.precision)
    if model.classes:
        _add_class_outputs(graph, scores, model, forest.precision)
    else:
        for number in range(width):
            name = "prediction" if width == 1 else f"prediction_{number}"
            graph.output(name, graph.pick(scores, number), forest.precision)
    content = graph.serialized()
    check(content, model, forest)
    return {FILE: content}


def _linked(graph: Graph, margins: str, link: Link, width: int) -> str:
    """The scores for these margins, in float64."""
    zero, one = graph.constant(0, np.float64), graph.constant(1, np.float64)
    match link:
        case "identity":
            return margins
        case "sigmoid":  # spelled out, since the operator of that name is an approximation
            return graph.add("Div", one, graph.add("Add", one, graph.add("Exp", graph.add("Neg", margins))))
        case "softmax":
            return graph.add("Softmax", margins, axis=1)
        case "exp":
            return graph.add("Exp", margins)
        case "softplus":
            return graph.add("Log", graph.add("Add", one, graph.add("Exp", margins)))
        case "step":
            return graph.cast(graph.add("Greater", margins, zero), np.float64)
        case "signed_square":
            return graph.add("Mul", margins, graph.add("Abs", margins))
        case "sorted":
            return graph.add("TopK", margins, graph.constant([width], np.int64), outputs=2, largest=0)


def _add_class_outputs(graph: Graph, scores: str, model: Model, precision: str) -> None:
    """Declare the predicted class and each class's probability."""
    if model.problem == "binary":
        scores = graph.add("Concat", graph.add("Sub", graph.constant(1, precision), scores), scores, axis=1)
    if model.threshold is None:
        chosen = graph.add("ArgMax", scores, axis=1, keepdims=0)
    else:
        second = graph.cast(graph.pick(scores, 1), np.float64)
        chosen = graph.cast(graph.add("GreaterOrEqual", second, graph.constant(model.threshold, np.float64)), np.int64)
    dtype = object if isinstance(model.classes[0], str) else np.array(model.classes).dtype
    graph.output("prediction", graph.add("Gather", graph.constant(model.classes, dtype), chosen), dtype)
    for number, name in enumerate(model.classes):
        graph.output(f"probability_{name}", graph.pick(scores, number), precision)
