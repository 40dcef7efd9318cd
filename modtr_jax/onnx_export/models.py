"""The two ONNX models: a translator for frames of any size, and the whole path from pixels to boxes."""

import json

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Real

from modtr_jax.data.images import Depth, Size
from modtr_jax.data.scaling import PERCENTILE_SAMPLE, PERMILLES, Scaling
from modtr_jax.data.sensor import Sensor
from modtr_jax.deployed import Deployed
from modtr_jax.detectors import transform
from modtr_jax.detectors.structures import Variables
from modtr_jax.model import Pixels
from modtr_jax.onnx_export.conversion import add_function
from modtr_jax.onnx_export.graph import Graph, declare, finished
from modtr_jax.weight_tree import join, part

Frames = Real[Array, "n h w channels"]

_INPUT = "frames"
# An integer type refuses frames that were divided by their white, which would otherwise pass for black ones.
_INPUT_TYPES: dict[Depth, str] = {"8-bit": "uint8", "16-bit": "uint16", "32-bit": "float32", "float": "float32"}


def translator_model(model: Deployed, sensor: Sensor) -> bytes:
    """From frames as the sensor gives them to N × 3 × H × W images in [0, 1], as PyTorch's detectors take them."""
    predictor, graph, dtype = model.predictor, Graph(), _INPUT_TYPES[sensor.depth]

    def translate(variables: Variables, frames: Frames) -> Float[Array, "n 3 h w"]:
        return jnp.moveaxis(predictor.model.translate(variables, _scaled(frames, predictor.reader.scaling)), 3, 1)

    like = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("n, h, w"), sensor.channels), dtype)
    (images,) = add_function(graph, translate, join(translator=part(predictor.variables, "translator")), _INPUT, like)
    graph.name(images, "images")
    inputs = [declare(_INPUT, dtype, ["batch", "height", "width", sensor.channels])]
    return finished(graph, inputs, [declare("images", np.float32, ["batch", 3, "height", "width"])], _metadata(model))


def whole_model(model: Deployed, sensor: Sensor, size: Size) -> bytes:
    """From one frame of this size to the detections that `predict` reports."""
    predictor, graph, rows = model.predictor, Graph(), np.array(list(model.names))

    def detect(weights: tuple[Variables, Variables], frames: Frames) -> tuple[Array, ...]:
        images = predictor.model.translate(weights[0], _scaled(frames, predictor.reader.scaling))
        boxes, scores, found_rows, is_valid = (each[0] for each in predictor.model.detector.detect(weights[1], images))
        is_named = found_rows[:, None] == rows
        is_reported = is_valid & is_named.any(1) & (scores >= model.threshold.score)
        return boxes.clip(0, transform.extent(size)), scores, (is_named * np.arange(len(rows))).sum(1), is_reported

    like = jax.ShapeDtypeStruct((1, *size, sensor.channels), _INPUT_TYPES[sensor.depth])
    translator = join(translator=part(predictor.variables, "translator"))
    weights = translator, predictor.model.detector_variables(predictor.variables)
    *results, is_reported = add_function(graph, detect, weights, _INPUT, like)
    outputs = [
        declare("boxes", np.float32, ["detections", 4]),
        declare("scores", np.float32, ["detections"]),
        declare("labels", np.int32, ["detections"]),
    ]
    for result, output in zip(results, outputs, strict=True):
        graph.name(graph.add("Compress", result, is_reported, axis=0), output.name)
    return finished(graph, [declare(_INPUT, like.dtype, like.shape)], outputs, _metadata(model))


def _metadata(model: Deployed) -> dict[str, str]:
    detector = model.predictor.model.detector
    return {
        "classes": json.dumps(list(model.names.values())),
        "threshold": str(model.threshold.score),
        "detector": f"{detector.name} at {detector.min_size}/{detector.max_size}",
    }


def _scaled(frames: Frames, scaling: Scaling) -> Pixels:
    """`Scaling.apply`, which runs on the host, as part of a graph."""
    if frames.dtype == jnp.uint8 and scaling.dtype("8-bit") is np.uint8:
        return frames
    frames = frames.astype(jnp.float32)
    low, high = scaling.fixed_range or (each[:, None, None, None] for each in _robust_range(frames))
    stretched = (frames - low) * jnp.where(high > low, 65535 / (high - low), 0)
    return jnp.rint(jnp.where(stretched > 0, jnp.minimum(stretched, 65535), 0)).astype(jnp.uint16)


def _robust_range(frames: Frames) -> tuple[Float[Array, "n"], Float[Array, "n"]]:
    n, height, width, _ = frames.shape
    step = jnp.sqrt(jnp.asarray(height * width // PERCENTILE_SAMPLE)).astype(int) + 1
    is_on_grid = (jnp.arange(height) % step == 0)[:, None, None] & (jnp.arange(width) % step == 0)[:, None]
    is_finite = jnp.isfinite(frames)
    is_sampled = (is_on_grid & is_finite).reshape(n, -1)
    ordered = jnp.sort(jnp.where(is_sampled, frames.reshape(n, -1), jnp.inf))
    places = ((is_sampled.sum(1, keepdims=True) - 1) * np.array(PERMILLES) + 500) // 1000
    low, high = jnp.take_along_axis(ordered, places, 1, mode="clip").T

    def least(values: Frames, mask: Bool[Array, "n h w channels"]) -> Float[Array, "n"]:
        return jnp.where(mask, values, jnp.inf).min((1, 2, 3))

    is_flat = low == high
    return jnp.where(is_flat, least(frames, is_finite), low), jnp.where(is_flat, -least(-frames, is_finite), high)
