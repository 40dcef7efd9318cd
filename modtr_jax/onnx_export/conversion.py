"""A JAX function as ONNX nodes: its calls, loops and broadcasts. `operations` and `indexing` have the rest."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.mlir import ir
from jax.interpreters.mlir import make_ir_context
from onnx import helper

from modtr_jax.onnx_export import indexing, operations
from modtr_jax.onnx_export.graph import Graph, Tensor, declare
from modtr_jax.onnx_export.operations import ELEMENTWISE, Operation, dtype_of, integers, kind_of, require, shape_of

_RULES = operations.RULES | indexing.RULES


class _Value(NamedTuple):
    tensor: Tensor
    expanded_shape: Tensor | None = None
    """Set while a broadcast is put off. Done at once, it would store each bias at a feature map's size."""

    def whole(self, graph: Graph) -> Tensor:
        return self.tensor if self.expanded_shape is None else graph.add("Expand", self.tensor, self.expanded_shape)


def add_function(
    graph: Graph, function: Callable[[Any, Any], Any], weights: Any, name: str, like: jax.ShapeDtypeStruct
) -> list[Tensor]:
    """The results of `function(weights, x)`, for the graph's input `name`, whose shape may be symbolic."""
    # For an accelerator, whose convolutions are not rewritten.
    exported = jax.export.export(jax.jit(function, keep_unused=True), platforms=["cuda"])(weights, like)
    arguments = [*(_Value(np.asarray(leaf)) for leaf in jax.tree.leaves(weights)), _Value(name)]
    with make_ir_context():
        module = ir.Module.parse(exported.mlir_module())
        results = _Converter(ir.SymbolTable(module.operation)).call(graph, "main", arguments)
    return [each.whole(graph) for each in results]


class _Converter:
    def __init__(self, functions: ir.SymbolTable) -> None:
        self._functions = functions
        self._values: dict[ir.Value, _Value] = {}

    def call(self, graph: Graph, name: str, arguments: Sequence[_Value]) -> list[_Value]:
        return self._region(graph, self._functions[name].regions[0], arguments)

    def _region(self, graph: Graph, region: ir.Region, arguments: Sequence[_Value]) -> list[_Value]:
        (block,) = region.blocks
        self._values.update(zip(block.arguments, arguments, strict=True))
        *steps, last = block.operations
        for op in steps:
            results = self._operation(graph, op, [self._values[each] for each in op.operands])
            self._values.update(zip(op.results, results, strict=True))
        return [self._values[each] for each in last.operands]

    def _operation(self, graph: Graph, op: Operation, operands: list[_Value]) -> list[_Value]:
        kind = kind_of(op)
        if kind == "call":
            return self.call(graph, op.attributes["callee"].value, operands)
        if kind == "custom_call" and op.attributes["call_target_name"].value == "shape_assertion":
            return []
        if kind == "case":  # the choice of platform, which is made already
            require(isinstance(operands[0].tensor, np.ndarray), op)
            return self._region(graph, op.regions[int(operands[0].tensor)], [])
        if kind == "while":
            return self._loop(graph, op, operands)
        if kind in ("broadcast_in_dim", "dynamic_broadcast_in_dim"):
            return [_broadcast(graph, op, *operands)]
        if kind in ELEMENTWISE:
            # One operand of the full shape gives it to the result. A select's condition may be a scalar.
            shapes = [each.expanded_shape for each in operands[-2:]]
            shape = None if any(each is None for each in shapes) else shapes[0]
            return [_Value(ELEMENTWISE[kind](graph, op, *(each.tensor for each in operands)), shape)]  # type: ignore[arg-type]
        require(kind in _RULES, op)
        results = _RULES[kind](graph, op, *(each.whole(graph) for each in operands))
        return list(map(_Value, [results] if isinstance(results, str | np.ndarray) else results))

    def _loop(self, graph: Graph, op: Operation, start: list[_Value]) -> list[_Value]:
        condition, body = op.regions
        kinds = [(np.dtype(bool), []), *((dtype_of(each), shape_of(each)) for each in op.results)]
        inner = graph.inner()
        inputs = [declare(graph.fresh_name(), *kind) for kind in [(np.dtype(np.int64), []), *kinds]]
        outputs = [declare(graph.fresh_name(), *kind) for kind in kinds]
        state = self._region(inner, body, [_Value(each.name) for each in inputs[2:]])
        for value, output in zip([*self._region(inner, condition, state), *state], outputs, strict=True):
            inner.name(value.whole(inner), output.name)
        first = [each.whole(graph) for each in (*self._region(graph, condition, start), *start)]
        loop_body = helper.make_graph(inner.nodes, graph.fresh_name(), inputs, outputs)
        return list(map(_Value, graph.add_many("Loop", ["", *first], len(start), body=loop_body)))


def _broadcast(graph: Graph, op: Operation, x: _Value, shape: _Value | None = None) -> _Value:
    axes, static = integers(op, "broadcast_dimensions"), shape_of(op.result)
    aligned = graph.transpose(x.tensor, np.argsort(axes).tolist())
    aligned = graph.unsqueeze(aligned, [axis for axis in range(len(static)) if axis not in axes])
    return _Value(aligned, np.array(static, np.int64) if shape is None else graph.cast(shape.whole(graph), np.int64))
