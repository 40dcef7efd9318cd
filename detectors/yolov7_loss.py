"""YOLOv7's loss: each object takes the cheapest of the predictions near any object, as many as fit it well."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from modtr_jax.detectors import boxes
from modtr_jax.detectors.structures import Extent, LossOptions, LossTerm, Targets
from modtr_jax.detectors.yolov7 import ANCHORS_PER_CELL, LEADING_VALUES, STRIDES, Grid

_MAX_SIZE_RATIO, _MOST_PER_OBJECT, _IOU_COST = 4.0, 10, 3.0
_BOX_GAIN, _OBJECTNESS_GAIN, _CLASS_GAIN = 0.05, 0.7, 0.3
_OBJECTNESS_BY_LEVEL = (4.0, 1.0, 0.4)
# The gains hold for this canvas and class count, and are scaled for others.
_NOMINAL_SIDE, _NOMINAL_CLASSES = 640, 80


class Candidates(NamedTuple):
    """Predictions that an object may take. One that is near several objects is listed for each."""

    places: Int[Array, "c"]
    """Positions in the level's flattened grid."""
    is_valid: Bool[Array, "c"]
    boxes: Float[Array, "c 4"]
    raw: Float[Array, "c 5+classes"]


def loss(grids: list[Grid], targets: Targets, extent: Extent, options: LossOptions) -> dict[str, LossTerm]:
    """Box, objectness and class losses, each a mean over one level of the whole batch."""
    per_image = jax.vmap(_image_sums, ([Grid(0, None)] * len(grids), 0))  # type: ignore[arg-type]
    sums = jax.tree.map(lambda values: (values * targets.is_image).sum(), per_image(grids, targets))
    side, classes = STRIDES[0] * max(grids[0].raw.shape[1:3]), grids[0].raw.shape[-1] - LEADING_VALUES
    objectness_gain = _OBJECTNESS_GAIN * (side / _NOMINAL_SIDE) ** 2
    class_gain = options.class_weight * _CLASS_GAIN * classes / _NOMINAL_CLASSES
    terms = {}
    for stride, weight, level in zip(STRIDES, _OBJECTNESS_BY_LEVEL, sums, strict=True):
        terms[f"box_{stride}"] = LossTerm(level["box"], level["assigned"], _BOX_GAIN)
        terms[f"objectness_{stride}"] = LossTerm(level["objectness"], level["counted"], weight * objectness_gain)
        if classes > 1:
            terms[f"class_{stride}"] = LossTerm(level["class"], level["assigned"], class_gain)
    return terms


def _image_sums(grids: list[Grid], targets: Targets) -> list[dict[str, Array]]:
    by_level = [_candidates(grid, stride, targets) for grid, stride in zip(grids, STRIDES, strict=True)]
    pooled = lax.stop_gradient(jax.tree.map(lambda *parts: jnp.concatenate(parts), *by_level))
    owners = _assign(pooled, targets).reshape(len(grids), -1)
    return [_level_sums(*level, targets) for level in zip(grids, STRIDES, by_level, owners, strict=True)]


def _candidates(grid: Grid, stride: int, targets: Targets) -> Candidates:
    """For each object, the anchors of about its size in its own cell and in the nearer neighbour on each axis."""
    height, width = grid.raw.shape[:2]
    centres, sizes = jnp.split(boxes.to_centre_size(targets.boxes), 2, axis=-1)
    ratios = sizes[:, None] / grid.anchors
    fits = ((ratios < _MAX_SIZE_RATIO) & (ratios > 1 / _MAX_SIZE_RATIO)).all(-1) & targets.is_object[:, None]

    last = np.array([width - 1, height - 1])
    own = jnp.clip(centres // stride, 0, last)
    steps = jnp.sign(centres / stride - own - 0.5)[:, None] * np.array([[0, 0], [1, 0], [0, 1]])
    cells = (own[:, None] + steps).astype(int)
    exists = ((cells >= 0) & (cells <= last)).all(-1) & (steps.any(-1) | np.array([True, False, False]))

    is_valid = (exists[:, :, None] & fits[:, None]).ravel()
    places = (cells[..., 1] * width + cells[..., 0])[..., None] * ANCHORS_PER_CELL + jnp.arange(ANCHORS_PER_CELL)
    places = jnp.where(is_valid, places.ravel(), 0)
    raw = grid.raw.reshape(-1, grid.raw.shape[-1])
    return Candidates(places, is_valid, grid.boxes(stride).reshape(-1, 4)[places], raw[places])


def _assign(candidates: Candidates, targets: Targets) -> Int[Array, "c"]:
    """Each candidate's object, or −1."""
    is_pair = targets.is_object[:, None] & candidates.is_valid
    overlaps = jnp.where(is_pair, boxes.iou(targets.boxes[:, None], candidates.boxes), 0)
    # The cross-entropy of p = √(class × objectness) against the object's one-hot class.
    log_p = (nn.log_sigmoid(candidates.raw[:, LEADING_VALUES:]) + nn.log_sigmoid(candidates.raw[:, 4:5])) / 2
    log_not_p = jnp.log(jnp.maximum(-jnp.expm1(log_p), 1e-12))
    class_cost = (log_not_p - log_p).T[targets.labels] - log_not_p.sum(-1)
    cost = jnp.where(is_pair, class_cost - _IOU_COST * jnp.log(overlaps + 1e-8), jnp.inf)

    shares = jnp.maximum(jnp.floor(lax.top_k(overlaps, _MOST_PER_OBJECT)[0].sum(-1, keepdims=True)), 1)
    cheapest = lax.top_k(-cost, _MOST_PER_OBJECT)[1]
    rows = jnp.arange(len(cost))[:, None]
    is_taken = jnp.zeros_like(is_pair).at[rows, cheapest].set(jnp.arange(_MOST_PER_OBJECT) < shares) & is_pair
    takers = is_taken.sum(0)
    return jnp.select([takers == 1, takers > 1], [is_taken.argmax(0), cost.argmin(0)], -1)


def _level_sums(
    grid: Grid, stride: int, candidates: Candidates, owners: Int[Array, "c"], targets: Targets
) -> dict[str, Array]:
    is_assigned = owners >= 0
    fit = boxes.complete_iou(candidates.boxes, targets.boxes[owners])
    logits = candidates.raw[:, LEADING_VALUES:]
    classes = optax.sigmoid_binary_cross_entropy(logits, nn.one_hot(targets.labels[owners], logits.shape[-1])).mean(-1)

    objectness = grid.raw[..., 4].ravel()
    wanted = jnp.zeros_like(objectness).at[candidates.places].max(jnp.where(is_assigned, lax.stop_gradient(fit), 0))
    counts = (wanted > 0) | ~boxes.lies_in(grid.boxes(stride).reshape(-1, 4), targets.boxes, targets.is_ignored)
    return {
        "box": (1 - fit).sum(where=is_assigned),
        "class": classes.sum(where=is_assigned),
        "assigned": is_assigned.sum(),
        "objectness": optax.sigmoid_binary_cross_entropy(objectness, wanted).sum(where=counts),
        "counted": counts.sum(),
    }
