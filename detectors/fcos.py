"""FCOS (Tian et al., 2019), as torchvision's `fcos_resnet50_fpn`. Its anchors are one square per cell."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from modtr_jax.detectors import boxes, losses
from modtr_jax.detectors.anchors import Matches, anchor_grid, assign
from modtr_jax.detectors.boxes import Boxes
from modtr_jax.detectors.convolution import Features
from modtr_jax.detectors.fpn import FeaturePyramid
from modtr_jax.detectors.layers import Norms
from modtr_jax.detectors.one_stage import PRIOR_LOGIT, Output, Tower, best_pairs, suppress_levels
from modtr_jax.detectors.resnet import ResNet
from modtr_jax.detectors.structures import Detections, Extent, LossOptions, LossTerm, Targets

_ANCHOR_SIZES = (8, 16, 32, 64, 128)
# A level takes the objects whose farthest side is between two of these distances away.
_REACH = (0, 64, 128, 256, 512, np.inf)
_CENTRE_RADIUS = 1.5
_MIN_SCORE, _NMS_IOU, _MAX_DETECTIONS = 0.2, 0.6, 100


class Cells(NamedTuple):
    """One pyramid level's raw outputs."""

    logits: Float[Array, "*n cells classes"]
    distances: Float[Array, "*n cells 4"]
    """To the box's left, top, right and bottom, in anchor sizes."""
    centreness: Float[Array, "*n cells"]
    anchors: Float[Array, "cells 4"]


class Fcos(nn.Module):
    num_classes: int
    norms: Norms

    @nn.compact
    def __call__(self, canvas: Features) -> list[Cells]:
        stages = ResNet(50, self.norms, name="backbone.body")(canvas)
        pyramid = FeaturePyramid("p6_from_p5", name="backbone.fpn")(stages[2:])
        layers = [(f"conv.{3 * i}", f"conv.{3 * i + 1}") for i in range(4)]
        classify = Tower(layers, [Output("cls_logits", self.num_classes, PRIOR_LOGIT)], name="head.classification_head")
        regress = Tower(layers, [Output("bbox_reg", 4), Output("bbox_ctrness", 1)], name="head.regression_head")
        levels = []
        for x, size in zip(pyramid, _ANCHOR_SIZES, strict=True):
            distances, centreness = regress(x)
            anchors = anchor_grid(canvas.shape[1:3], x.shape[1:3], [size], [1.0])
            levels.append(Cells(classify(x)[0], nn.relu(distances), centreness[..., 0], anchors))
        return levels


def loss(levels: list[Cells], targets: Targets, extent: Extent, options: LossOptions) -> dict[str, LossTerm]:
    """Focal, box and centreness losses, each over the positive cells of the whole batch."""
    anchors = jnp.concatenate([level.anchors for level in levels])
    level_of_cell = jnp.concatenate([jnp.full(len(level.anchors), i) for i, level in enumerate(levels)])
    reach = jnp.array(_REACH)[level_of_cell], jnp.array(_REACH)[level_of_cell + 1]
    matches = jax.vmap(lambda image: _match(anchors, reach, image))(targets)
    is_positive = matches.is_positive & targets.is_image[:, None]

    focal = losses.focal([level.logits for level in levels], matches.labels, matches.counts)
    found = _to_boxes(jnp.concatenate([level.distances for level in levels], 1), anchors)
    near, far = jnp.split(_to_distances(matches.boxes, anchors), 2, axis=-1)
    centreness = optax.sigmoid_binary_cross_entropy(
        jnp.concatenate([level.centreness for level in levels], 1),
        jnp.sqrt((jnp.minimum(near, far) / jnp.maximum(near, far)).prod(-1)),
    )
    box, positives = 1 - boxes.generalized_iou(found, matches.boxes), is_positive.sum()
    return {
        "classification": LossTerm((focal * targets.is_image).sum(), positives, options.class_weight),
        "bbox_regression": LossTerm(jnp.where(is_positive, box, 0).sum(), positives),
        "bbox_ctrness": LossTerm(jnp.where(is_positive, centreness, 0).sum(), positives),
    }


def _match(anchors: Boxes, reach: tuple[Array, Array], targets: Targets) -> Matches:
    """A cell takes the smallest object that it lies in, near the centre, among those of its level's reach."""
    centres, sizes = jnp.split(boxes.to_centre_size(anchors), 2, axis=-1)
    objects = targets.boxes[:, None]
    is_central = (jnp.abs(centres - boxes.to_centre_size(objects)[..., :2]) < _CENTRE_RADIUS * sizes).all(-1)
    distances = _to_distances(objects, anchors)
    is_in_reach = (distances.max(-1) > reach[0]) & (distances.max(-1) < reach[1])
    fits = targets.is_object[:, None] & is_central & (distances.min(-1) > 0) & is_in_reach
    # torchvision's way to rank areas. It rounds them to multiples of 8, which decides near ties.
    smallest = jnp.where(fits, 1e8 - boxes.area(objects), 0).argmax(0)
    return assign(anchors, targets, smallest, fits.any(0), ~fits.any(0))


def _to_distances(corners: Boxes, anchors: Boxes) -> Boxes:
    """In pixels."""
    centres = boxes.to_centre_size(anchors)[..., :2]
    return jnp.concatenate([centres - corners[..., :2], corners[..., 2:] - centres], -1)


def _to_boxes(distances: Boxes, anchors: Boxes) -> Boxes:
    centres, sizes = jnp.split(boxes.to_centre_size(anchors), 2, axis=-1)
    return jnp.concatenate([centres - distances[..., :2] * sizes, centres + distances[..., 2:] * sizes], -1)


def decode(levels: list[Cells], extent: Extent) -> Detections:
    def candidates(cells: Cells) -> Detections:
        chosen, labels, products = best_pairs(cells.logits, nn.sigmoid(cells.centreness))
        found, scores = jnp.clip(_to_boxes(cells.distances[chosen], cells.anchors[chosen]), 0, extent), products**0.5
        return Detections(found, scores, labels, scores > _MIN_SCORE)

    per_image = jax.vmap(lambda *outputs: candidates(Cells(*outputs)), (0, 0, 0, None))
    return suppress_levels([per_image(*level) for level in levels], _NMS_IOU, _MAX_DETECTIONS)
