"""An ONNX graph under construction."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from framework.data.portable import CannotExportError

ML = "ai.onnx.ml"
"""The domain of the operators for trees and lookups."""

# The oldest versions that have all the operators, so that the most runtimes load the file.
_OPSETS = {"": 20, ML: 3}
_FILE_VERSION = 9
_INNER = "\t"  # no column's name begins with it, since the reader trims them


def element_type(dtype: Any) -> int:
    """ONNX's number for a NumPy type. `object` stands for text."""
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Graph:
    """Collects inputs, operators and outputs. A value is referred to by its name, which each method returns."""

    def __init__(self) -> None:
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._names = (f"{_INNER}{number}" for number in count())

    def input(self, name: str, dtype: Any, width: int = 1) -> str:
        """Declare an input of shape [rows, width]."""
        self._inputs.append(helper.make_tensor_value_info(name, element_type(dtype), ["rows", width]))
        return name

    def output(self, name: str, value: str, dtype: Any) -> None:
        """Declare a value of shape [rows] as an output."""
        if any(each.name == name for each in self._inputs):
            raise CannotExportError(
                f"ONNX cannot have both an input and an output called '{name}'. Rename that column, and train again."
            )
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, element_type(dtype), ["rows"]))

    def constant(self, value: Any, dtype: Any) -> str:
        name = next(self._names)
        self._constants.append(numpy_helper.from_array(np.array(value, dtype), name))
        return name

    def add(self, operator: str, *inputs: str, outputs: int = 1, **attributes: Any) -> str:
        """Apply an operator, and return the first of its outputs."""
        names = [next(self._names) for _ in range(outputs)]
        self._nodes.append(helper.make_node(operator, inputs, names, **attributes))
        return names[0]

    def cast(self, value: str, dtype: Any) -> str:
        return self.add("Cast", value, to=element_type(dtype))

    def reshape(self, value: str, *shape: int) -> str:
        return self.add("Reshape", value, self.constant(shape, np.int64))

    def pick(self, value: str, position: int | Sequence[int], axis: int = 1) -> str:
        """What lies at a position along an axis. The axis stays only if the position is given as a list."""
        return self.add("Gather", value, self.constant(position, np.int64), axis=axis)

    def serialized(self) -> bytes:
        """The content of the model's file."""
        used = {name for node in self._nodes for name in node.input}
        constants = [constant for constant in self._constants if constant.name in used]  # runtimes warn of others
        model = helper.make_model(
            helper.make_graph(self._nodes, "model", self._inputs, self._outputs, constants),
            opset_imports=[helper.make_opsetid(*each) for each in _OPSETS.items()],
            ir_version=_FILE_VERSION,
            producer_name="durable-training",
        )
        return bytes(model.SerializeToString())
