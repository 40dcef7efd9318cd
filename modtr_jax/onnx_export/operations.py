"""StableHLO's operations in ONNX's, in the forms that our models lower to.

Each rule takes the graph, the operation and its operands, and returns its results.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

from modtr_jax.onnx_export.graph import Graph, Tensor

Operation = Any
Rule = Callable[..., Tensor | Sequence[Tensor]]

_DTYPES = {"f32": "float32", "i1": "bool", "i32": "int32", "ui8": "uint8", "ui16": "uint16"}
_COMPARISONS = {"EQ": "Equal", "GE": "GreaterOrEqual", "GT": "Greater", "LE": "LessOrEqual", "LT": "Less"}
_REDUCTIONS = {
    "add": "ReduceSum",
    "maximum": "ReduceMax",
    "minimum": "ReduceMin",
    "or": "ReduceMax",
    "and": "ReduceMin",
}


def dtype_of(value: ir.Value) -> np.dtype:
    return np.dtype(_DTYPES[str(ir.RankedTensorType(value.type).element_type)])


def shape_of(value: ir.Value) -> list[int]:
    """A side that is known only at run time is negative."""
    return ir.RankedTensorType(value.type).shape


def integers(op: Operation, name: str) -> list[int]:
    attribute = op.attributes[name]
    return list(attribute) if isinstance(attribute, ir.DenseI64ArrayAttr) else np.array(attribute).ravel().tolist()


def kind_of(op: Operation) -> str:
    return op.operation.name.partition(".")[2]


def inner_kinds(op: Operation) -> list[str]:
    """What the operation's own small function does before it returns."""
    return [kind_of(each) for each in op.regions[0].blocks[0].operations][:-1]


def require(is_known_form: object, op: Operation) -> None:
    if not is_known_form:
        raise NotImplementedError(f"There is no ONNX for {str(op)[:400]}")


def _plain(kind: str, **attributes: Any) -> Rule:
    return lambda graph, op, *operands: graph.add(kind, *operands, **attributes)


def _maximum(graph: Graph, op: Operation, a: Tensor, b: Tensor) -> Tensor:
    is_relu = isinstance(b, np.ndarray) and b.dtype == np.float32 and b.size == 1 and b.item() == 0
    return graph.add("Relu", a) if is_relu else graph.add("Max", a, b)


def _compare(graph: Graph, op: Operation, a: Tensor, b: Tensor) -> Tensor:
    direction = stablehlo.ComparisonDirectionAttr(op.attributes["comparison_direction"]).value
    return graph.add("Not", graph.add("Equal", a, b)) if direction == "NE" else graph.add(_COMPARISONS[direction], a, b)


def _select(graph: Graph, op: Operation, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if dtype_of(op.result) != np.bool_:
        return graph.add("Where", condition, a, b)
    return graph.add("Or", graph.add("And", condition, a), graph.add("And", graph.add("Not", condition), b))


def _is_finite(graph: Graph, op: Operation, x: Tensor) -> Tensor:
    return graph.add("Less", graph.add("Abs", x), np.float32(np.inf))


_SAME_NAME = ("abs", "add", "and", "floor", "log", "not", "or", "sign", "sqrt", "tanh")
_OTHER_NAME = {
    "divide": "Div",
    "exponential": "Exp",
    "logistic": "Sigmoid",
    "minimum": "Min",
    "multiply": "Mul",
    "negate": "Neg",
    "power": "Pow",
    "round_nearest_even": "Round",
    "subtract": "Sub",
}
ELEMENTWISE: dict[str, Rule] = {
    **{name: _plain(name.title()) for name in _SAME_NAME},
    **{name: _plain(kind) for name, kind in _OTHER_NAME.items()},
    "compare": _compare,
    "convert": lambda graph, op, x: graph.cast(x, dtype_of(op.result)),
    "is_finite": _is_finite,
    "maximum": _maximum,
    "remainder": _plain("Mod", fmod=1),
    "rsqrt": lambda graph, op, x: graph.add("Reciprocal", graph.add("Sqrt", x)),
    "select": _select,
    "shift_left": lambda graph, op, x, bits: graph.add("Mul", x, graph.add("Pow", np.int32(2), bits)),
}


def _constant(graph: Graph, op: Operation) -> Tensor:
    values, dtype = op.attributes["value"], dtype_of(op.result)
    if values.is_splat:
        return np.full(shape_of(op.result), values.get_splat_value().value, dtype)
    return np.array(list(values) if dtype == np.bool_ else values, dtype).reshape(shape_of(op.result))


def _convolution(graph: Graph, op: Operation, x: Tensor, kernel: Tensor) -> Tensor:
    require("[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]" in str(op.attributes["dimension_numbers"]), op)
    require(
        all(set(integers(op, each)) == {1} for each in ("lhs_dilation", "rhs_dilation") if each in op.attributes), op
    )
    top, bottom, left, right = integers(op, "padding") if "padding" in op.attributes else [0] * 4
    y = graph.add(
        "Conv",
        graph.transpose(x, [0, 3, 1, 2]),
        graph.transpose(kernel, [3, 2, 0, 1]),
        strides=integers(op, "window_strides") if "window_strides" in op.attributes else [1, 1],
        pads=[top, left, bottom, right],
        group=op.attributes["feature_group_count"].value,
    )
    return graph.transpose(y, [0, 2, 3, 1])


def _dot_general(graph: Graph, op: Operation, a: Tensor, b: Tensor) -> Tensor:
    def matrices(x: Tensor, shape: list[int], batch: list[int], summed: list[int], is_left: bool) -> Tensor:
        free = [axis for axis in range(len(shape)) if axis not in batch + summed]
        rows, columns = (free, summed) if is_left else (summed, free)
        sides = [shape[axis] for axis in batch] + [math.prod(shape[axis] for axis in axes) for axes in (rows, columns)]
        return graph.reshape(graph.transpose(x, batch + rows + columns), sides)

    axes = stablehlo.DotDimensionNumbers(op.attributes["dot_dimension_numbers"])
    a = matrices(a, shape_of(op.operands[0]), axes.lhs_batching_dimensions, axes.lhs_contracting_dimensions, True)
    b = matrices(b, shape_of(op.operands[1]), axes.rhs_batching_dimensions, axes.rhs_contracting_dimensions, False)
    return graph.reshape(graph.add("MatMul", a, b), shape_of(op.result))


def _reduce(graph: Graph, op: Operation, x: Tensor, *others: Tensor) -> Sequence[Tensor]:
    axes, dtype = integers(op, "dimensions"), dtype_of(op.results[0])
    if len(op.results) == 2:
        first = op.regions[0].blocks[0].operations[0]
        require(stablehlo.ComparisonDirectionAttr(first.attributes["comparison_direction"]).value == "GT", op)
        position = graph.cast(graph.add("ArgMax", x, axis=axes[0], keepdims=0), np.int32)
        return graph.add("ReduceMax", x, axes, keepdims=0), position
    (kind,) = inner_kinds(op)
    x = graph.cast(x, np.int32) if dtype == np.bool_ else x
    return [graph.cast(graph.add(_REDUCTIONS[kind], x, axes, keepdims=0, noop_with_empty_axes=1), dtype)]


def _reduce_window(graph: Graph, op: Operation, x: Tensor, start: Tensor) -> Tensor:
    """Max pooling, or a cumulative sum."""
    window = integers(op, "window_dimensions")
    if inner_kinds(op) == ["maximum"]:
        top, bottom, left, right = integers(op, "padding")[2:6] if "padding" in op.attributes else [0] * 4
        strides = integers(op, "window_strides")[1:3] if "window_strides" in op.attributes else [1, 1]
        x = graph.transpose(x, [0, 3, 1, 2])
        pooled = graph.add("MaxPool", x, kernel_shape=window[1:3], strides=strides, pads=[top, left, bottom, right])
        return graph.transpose(pooled, [0, 2, 3, 1])
    axis = int(np.argmax(window))
    require(inner_kinds(op) == ["add"] and integers(op, "padding")[2 * axis] == shape_of(op.result)[axis] - 1, op)
    return graph.add("CumSum", x, np.int64(axis))


def _sort(graph: Graph, op: Operation, keys: Tensor, *others: Tensor) -> Sequence[Tensor]:
    """Ascending and stable, by the first operand."""
    axis = op.attributes["dimension"].value
    count = graph.unsqueeze(graph.size(keys, axis), [0])
    keys, order = graph.add_many("TopK", [keys, count], 2, axis=axis, largest=0)
    return [keys, *(graph.add("GatherElements", each, order, axis=axis) for each in others)]


def _top_k(graph: Graph, op: Operation, x: Tensor) -> Sequence[Tensor]:
    require("top_k" in str(op.attributes["name"]), op)
    values, positions = graph.add_many("TopK", [x, shape_of(op.results[0])[-1:]], 2)
    return values, graph.cast(positions, np.int32)


def _pad(graph: Graph, op: Operation, x: Tensor, value: Tensor) -> Tensor:
    require(not any(integers(op, "interior_padding")), op)
    edges = integers(op, "edge_padding_low") + integers(op, "edge_padding_high")
    return graph.add("Pad", x, edges, value) if any(edges) else x


def _dynamic_pad(graph: Graph, op: Operation, x: Tensor, value: Tensor, low: Tensor, high: Tensor, _: Tensor) -> Tensor:
    return graph.add("Pad", x, graph.cast(graph.add("Concat", low, high, axis=0), np.int64), value)


def _slice(graph: Graph, op: Operation, x: Tensor, *bounds: Tensor) -> Tensor:
    starts, limits, strides = (
        [graph.cast(each, np.int64) for each in bounds]
        if bounds
        else [np.array(integers(op, name), np.int64) for name in ("start_indices", "limit_indices", "strides")]
    )
    return graph.add("Slice", x, starts, limits, list(range(len(shape_of(op.result)))), strides)


def _iota(graph: Graph, op: Operation, shape: Tensor | None = None) -> Tensor:
    axis, static = op.attributes["iota_dimension"].value, shape_of(op.result)
    shape = np.array(static, np.int64) if shape is None else graph.cast(shape, np.int64)
    positions = graph.positions(graph.add("Gather", shape, np.int64(axis)), axis, len(static))
    return graph.add("Expand", graph.cast(positions, dtype_of(op.result)), shape)


RULES: dict[str, Rule] = {
    "composite": _top_k,
    "concatenate": lambda graph, op, *parts: graph.add("Concat", *parts, axis=op.attributes["dimension"].value),
    "constant": _constant,
    "convolution": _convolution,
    "dot_general": _dot_general,
    "dynamic_iota": _iota,
    "dynamic_pad": _dynamic_pad,
    "dynamic_reshape": lambda graph, op, x, shape: graph.add("Reshape", x, graph.cast(shape, np.int64)),
    "get_dimension_size": lambda graph, op, x: graph.cast(graph.size(x, op.attributes["dimension"].value), np.int32),
    "iota": _iota,
    "pad": _pad,
    "real_dynamic_slice": _slice,
    "reduce": _reduce,
    "reduce_window": _reduce_window,
    "reshape": lambda graph, op, x: graph.reshape(x, shape_of(op.result)),
    "slice": _slice,
    "sort": _sort,
    "transpose": lambda graph, op, x: graph.transpose(x, integers(op, "permutation")),
}
