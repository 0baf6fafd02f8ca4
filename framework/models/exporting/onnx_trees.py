"""The part of an ONNX graph that turns features into a forest's margins."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from framework.data.portable import Forest, Leaf, Split, Tree
from framework.data.schema import Schema
from framework.models.exporting.graph import ML, Graph

_TREES_AT_ONCE = 32
_LONG_SUM = 2000
_NO_CODE = 0.5
_NODE_FIELDS = ("treeids", "nodeids", "modes", "featureids", "values", "truenodeids", "falsenodeids")

Entries = Callable[[int, Mapping[int, float]], Iterable[tuple[int, float]]]
"""From a tree's number and the values of one of its leaves, to the columns that the leaf adds to and the amounts."""


def add_margins(graph: Graph, features: str, forest: Forest, schema: Schema) -> str:
    """The margins, as float64 of shape [rows, margins]."""
    counts = {
        position: len(schema.categories[column])
        for position, (_, column) in enumerate(schema.features)
        if column in schema.categories
    }
    splits = (node for tree in forest.trees for node in tree if isinstance(node, Split))
    # A model from elsewhere may take codes as numbers, of which its library drops any fraction.
    if coded := {split.feature for split in splits if isinstance(split.test, Sequence)} - counts.keys():
        is_coded = np.isin(np.arange(schema.width or len(schema.features)), list(coded))
        features = graph.add("Where", graph.constant(is_coded, bool), graph.add("Floor", features), features)
    # A probability hides the rounding of a float32 sum unless that is very long, but a price does not.
    rounding_shows = not schema.classes or len(forest.trees) > _LONG_SUM * len(forest.base)
    add_up = _in_order if forest.precision == "float32" and rounding_shows else _exactly
    return add_up(graph, features, forest, counts)


def _in_order(graph: Graph, features: str, forest: Forest, counts: Mapping[int, int]) -> str:
    """Add the trees one by one in float32, to round as the library does. The tree operator's order varies by thread."""
    width = len(forest.base)

    def entries(number: int, values: Mapping[int, float]) -> Iterable[tuple[int, float]]:
        return (((number + 1) * width + margin, value) for margin, value in values.items())

    axis = graph.constant(1, np.int64)
    is_first = graph.constant(np.arange(_TREES_AT_ONCE + 1)[:, None] == 0, np.float32)
    total = graph.constant([[forest.base]], np.float32)
    for start in range(0, len(forest.trees) or 1, _TREES_AT_ONCE):
        trees = forest.trees[start : start + _TREES_AT_ONCE]
        leaves = _ensemble(graph, features, trees, counts, entries, (_TREES_AT_ONCE + 1) * width)
        # The first place is left free for the sum so far.
        terms = graph.add(
            "Add", graph.reshape(leaves, -1, _TREES_AT_ONCE + 1, width), graph.add("Mul", total, is_first)
        )
        total = graph.pick(graph.add("CumSum", terms, axis), [-1])
    return graph.cast(graph.reshape(total, -1, width), np.float64)


def _exactly(graph: Graph, features: str, forest: Forest, counts: Mapping[int, int]) -> str:
    """Add the trees about as exactly as in float64, although the tree operator has only float32.

    Each value is split into a coarse part, whose sums a float32 holds without rounding, and a tiny rest.
    """
    width = len(forest.base)
    largest_sum = sum(
        max(abs(value) for node in tree if isinstance(node, Leaf) for value in node.values.values())
        for tree in forest.trees
    )
    unit = 2.0 ** (math.frexp(largest_sum)[1] - np.finfo(np.float32).nmant)

    def entries(_: int, values: Mapping[int, float]) -> Iterable[tuple[int, float]]:
        for margin, value in values.items():
            coarse = round(value / unit) * unit
            yield margin, coarse
            yield width + margin, value - coarse

    sums = graph.cast(_ensemble(graph, features, forest.trees, counts, entries, 2 * width), np.float64)
    halves = graph.reshape(sums, -1, 2, width)
    return graph.add("Sum", graph.pick(halves, 0), graph.pick(halves, 1), graph.constant(forest.base, np.float64))


def _ensemble(
    graph: Graph, features: str, trees: Sequence[Tree], counts: Mapping[int, int], entries: Entries, columns: int
) -> str:
    """One tree operator, whose output has the shape [rows, columns].

    It has no test for a set, so a split by categories becomes a chain of comparisons that share their `yes` branch.
    """
    fields: dict[str, list[Any]] = defaultdict(list)

    def add_node(*values: Any, missing_is_yes: bool = False) -> None:
        for field, value in zip(_NODE_FIELDS, values, strict=True):
            fields[f"nodes_{field}"].append(value)
        fields["nodes_missing_value_tracks_true"].append(int(missing_is_yes))

    for number, tree in enumerate(trees or [[Leaf({0: 0.0})]]):
        nodes = [_with_fewest_codes(node, counts) if isinstance(node, Split) else node for node in tree]
        ids = [0, *accumulate(map(_chain_length, nodes))]
        for first, node in zip(ids, nodes, strict=False):
            if isinstance(node, Leaf):
                add_node(number, first, "LEAF", 0, 0.0, 0, 0)
                for column, amount in entries(number, node.values):
                    fields["target_treeids"].append(number)
                    fields["target_nodeids"].append(first)
                    fields["target_ids"].append(column)
                    fields["target_weights"].append(float(amount))
                continue
            mode, tests = ("BRANCH_EQ", node.test) if isinstance(node.test, Sequence) else ("BRANCH_LT", [node.test])
            last = first + _chain_length(node) - 1
            for own, test in enumerate(tests or [_NO_CODE], first):
                branches = ids[node.yes], ids[node.no] if own == last else own + 1
                add_node(number, own, mode, node.feature, float(test), *branches, missing_is_yes=node.missing_is_yes)
    attributes: dict[str, Any] = {**fields, "n_targets": columns}
    return graph.add("TreeEnsembleRegressor", features, domain=ML, **attributes)


def _chain_length(node: Split | Leaf) -> int:
    return max(len(node.test), 1) if isinstance(node, Split) and isinstance(node.test, Sequence) else 1


def _with_fewest_codes(split: Split, counts: Mapping[int, int]) -> Split:
    """The split, or the same one asked the other way round if that names fewer categories."""
    count = counts.get(split.feature)
    if not isinstance(split.test, Sequence) or count is None or len(split.test) <= count / 2:
        return split
    others = sorted(set(range(count)).difference(split.test))
    return Split(split.feature, others, yes=split.no, no=split.yes, missing_is_yes=not split.missing_is_yes)
