"""StableHLO's gathers and scatters in ONNX. As in XLA, a gather clamps an index, and a scatter drops it."""

from collections.abc import Sequence

import numpy as np
from jax.extend.mlir.dialects import stablehlo

from modtr_jax.onnx_export.graph import Graph, Tensor
from modtr_jax.onnx_export.operations import Operation, Rule, inner_kinds, integers, require, shape_of


def _gather(graph: Graph, op: Operation, x: Tensor, starts: Tensor) -> Tensor:
    axes, sizes = stablehlo.GatherDimensionNumbers(op.attributes["dimension_numbers"]), integers(op, "slice_sizes")
    shape, batch_rank = shape_of(op.operands[0]), axes.index_vector_dim
    indexed = axes.operand_batching_dims + axes.start_index_map
    whole = [axis for axis in range(len(shape)) if axis not in indexed]
    require(batch_rank == len(shape_of(op.operands[1])) - 1, op)
    require(all(sizes[axis] == shape[axis] and axis not in axes.collapsed_slice_dims for axis in whole), op)

    # An indexed axis that stays in the result is a window, which gets an axis of its own among the coordinates.
    windows = [axis for axis in axes.start_index_map if axis not in axes.collapsed_slice_dims]
    rank = batch_rank + len(windows)
    coordinates = [graph.positions(graph.size(starts, axis), axis, rank) for axis in axes.start_indices_batching_dims]
    for column, axis in enumerate(axes.start_index_map):
        start = graph.cast(graph.add("Gather", starts, np.int64(column), axis=-1), np.int64)
        start = graph.add("Clip", start, np.int64(0), graph.add("Sub", graph.size(x, axis), np.int64(sizes[axis])))
        coordinate = graph.unsqueeze(start, range(batch_rank, rank))
        if axis in windows:
            offsets = graph.positions(np.array(sizes[axis], np.int64), batch_rank + windows.index(axis), rank)
            coordinate = graph.add("Add", coordinate, offsets)
        coordinates.append(coordinate)
    gathered = graph.add("GatherND", graph.transpose(x, indexed + whole), _stacked(graph, coordinates, rank))

    kept = windows + whole
    of_batch, of_slice = iter(range(batch_rank)), (batch_rank + kept.index(axis) for axis in sorted(kept))
    order = [next(of_slice if axis in axes.offset_dims else of_batch) for axis in range(batch_rank + len(kept))]
    return graph.transpose(gathered, order)


def _stacked(graph: Graph, coordinates: Sequence[Tensor], rank: int) -> Tensor:
    shape = graph.add("Shape", graph.add("Max", *coordinates))
    columns = [graph.unsqueeze(graph.add("Expand", each, shape), [rank]) for each in coordinates]
    return graph.add("Concat", *columns, axis=-1)


def _crop(graph: Graph, op: Operation, x: Tensor, starts: Tensor, sizes: Tensor) -> Tensor:
    """The gather that a slice with bounds known only at run time becomes."""
    axes = stablehlo.GatherDimensionNumbers(op.attributes["dimension_numbers"])
    require(len(shape_of(op.operands[1])) == 1 and not axes.collapsed_slice_dims, op)
    starts, sizes = graph.cast(starts, np.int64), graph.cast(graph.add("Gather", sizes, axes.start_index_map), np.int64)
    return graph.add("Slice", x, starts, graph.add("Add", starts, sizes), axes.start_index_map)


def _scatter(graph: Graph, op: Operation, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Single values along the last axis. Those out of bounds go to a spare place, which is then cut off."""
    axes, shape = stablehlo.ScatterDimensionNumbers(op.attributes["scatter_dimension_numbers"]), shape_of(op.result)
    last, length = len(shape) - 1, shape[-1]
    require(axes.input_batching_dims == axes.scatter_indices_batching_dims == list(range(last)), op)
    require(len(shape_of(op.operands[2])) == len(shape) and inner_kinds(op) in ([], ["add"]), op)
    indices = graph.add("Squeeze", indices, [-1])
    is_inside = graph.add(
        "And", graph.add("Greater", indices, np.int32(-1)), graph.add("Less", indices, np.int32(length))
    )
    indices = graph.add("Where", is_inside, indices, np.int32(length))
    x = graph.add("Pad", x, [0] * (2 * last + 1) + [1])
    x = graph.add("ScatterElements", x, indices, updates, axis=last, reduction="add" if inner_kinds(op) else "none")
    return graph.add("Slice", x, [0], [length], [last])


RULES: dict[str, Rule] = {"dynamic_gather": _crop, "gather": _gather, "scatter": _scatter}
