"""An ONNX graph under construction."""

import itertools
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

OPSET = 18

Tensor = str | np.ndarray
"""A node's output by name, or a constant."""


@dataclass
class Graph:
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    constants: list[onnx.TensorProto] = field(default_factory=list)
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    def inner(self) -> "Graph":
        """For a loop's body, which sees every outer name."""
        return Graph([], self.constants, self._numbers)

    def fresh_name(self) -> str:
        return f"t{next(self._numbers)}"

    def add(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        return self.add_many(kind, inputs, 1, **attributes)[0]

    def add_many(self, kind: str, inputs: Sequence[Any], count: int, **attributes: Any) -> list[str]:
        """An input that is not a name becomes a constant; a list, one of int64."""
        outputs = [self.fresh_name() for _ in range(count)]
        self.nodes.append(helper.make_node(kind, list(map(self._name_of, inputs)), outputs, **attributes))
        return outputs

    def cast(self, tensor: Tensor, dtype: DTypeLike) -> Tensor:
        if isinstance(tensor, np.ndarray):
            return tensor.astype(dtype)
        return self.add("Cast", tensor, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        return tensor.reshape(shape) if isinstance(tensor, np.ndarray) else self.add("Reshape", tensor, list(shape))

    def transpose(self, tensor: Tensor, order: Sequence[int]) -> Tensor:
        if isinstance(tensor, np.ndarray):
            return tensor.transpose(order)
        return tensor if list(order) == sorted(order) else self.add("Transpose", tensor, perm=list(order))

    def unsqueeze(self, tensor: Tensor, axes: Sequence[int]) -> Tensor:
        if isinstance(tensor, np.ndarray):
            return np.expand_dims(tensor, tuple(axes))
        return self.add("Unsqueeze", tensor, list(axes)) if axes else tensor

    def size(self, tensor: Tensor, axis: int) -> str:
        """As a scalar, at run time."""
        return self.add("Gather", self.add("Shape", tensor), np.array(axis, np.int64))

    def positions(self, count: Tensor, axis: int, rank: int) -> Tensor:
        """0, 1, … along one axis of `rank`."""
        steps = self.add("Range", np.array(0, np.int64), count, np.array(1, np.int64))
        return self.unsqueeze(steps, [each for each in range(rank) if each != axis])

    def name(self, tensor: Tensor, name: str) -> None:
        self.nodes.append(helper.make_node("Identity", [self._name_of(tensor)], [name]))

    def _name_of(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        array = np.array(value, np.int64) if isinstance(value, list) else np.asarray(value)
        self.constants.append(numpy_helper.from_array(array, self.fresh_name()))
        return self.constants[-1].name


def declare(name: str, dtype: DTypeLike, shape: Sequence[int | str | None]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def finished(
    graph: Graph,
    inputs: Sequence[onnx.ValueInfoProto],
    outputs: Sequence[onnx.ValueInfoProto],
    metadata: dict[str, str],
) -> bytes:
    """A model in standard operators, with its constants folded and the transposes between convolutions gone."""
    opsets = [helper.make_opsetid("", OPSET)]
    body = helper.make_graph(graph.nodes, "modtr", inputs, outputs, graph.constants)
    model = helper.make_model(body, opset_imports=opsets, ir_version=helper.find_min_ir_version_for(opsets))
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath, options.log_severity_level = str(Path(folder, "model.onnx")), 3
        # That fusion gives a constant inside a loop the name of another outside it.
        onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"], disabled_optimizers=["ReshapeFusion"]
        )
        model = onnx.load(options.optimized_model_filepath)
    del model.opset_import[:]  # ONNX Runtime lists its own domains, used or not
    model.opset_import.extend(opsets)
    model.producer_name = "modtr-jax"
    helper.set_model_props(model, metadata)
    return model.SerializeToString()
