"""RetinaNet (Lin et al., 2017), as torchvision's `retinanet_resnet50_fpn` and its `_v2`."""

from collections.abc import Callable
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from modtr_jax.detectors import boxes, losses
from modtr_jax.detectors.anchors import Level, anchor_grid, match_anchors
from modtr_jax.detectors.boxes import Boxes
from modtr_jax.detectors.convolution import Features
from modtr_jax.detectors.fpn import FeaturePyramid
from modtr_jax.detectors.layers import Norms
from modtr_jax.detectors.one_stage import PRIOR_LOGIT, Output, Tower, best_pairs, suppress_levels
from modtr_jax.detectors.resnet import ResNet
from modtr_jax.detectors.structures import Detections, Extent, LossOptions, LossTerm, Targets

ANCHORS_PER_CELL = 9
_ANCHOR_SIZES = [[int(size * 2 ** (i / 3)) for i in range(3)] for size in (32, 64, 128, 256, 512)]
_POSITIVE_IOU, _BACKGROUND_IOU = 0.5, 0.4
_MIN_SCORE, _NMS_IOU, _MAX_DETECTIONS = 0.05, 0.5, 300


class RetinaNet(nn.Module):
    num_classes: int
    norms: Norms
    v2: bool = False
    """Group norms in the towers, and P6 made from C5."""

    @nn.compact
    def __call__(self, canvas: Features) -> list[Level]:
        stages = ResNet(50, self.norms, name="backbone.body")(canvas)
        pyramid = FeaturePyramid("p6_from_c5" if self.v2 else "p6_from_p5", name="backbone.fpn")(stages[2:])
        layers = [(f"conv.{i}.0", f"conv.{i}.1" if self.v2 else None) for i in range(4)]
        tower = partial(Tower, layers, anchors_per_cell=ANCHORS_PER_CELL, use_bias=not self.v2)
        classify = tower([Output("cls_logits", self.num_classes, PRIOR_LOGIT)], name="head.classification_head")
        regress = tower([Output("bbox_reg", 4)], name="head.regression_head")
        return [
            Level(classify(x)[0], regress(x)[0], anchor_grid(canvas.shape[1:3], x.shape[1:3], sizes))
            for x, sizes in zip(pyramid, _ANCHOR_SIZES, strict=True)
        ]


def loss(levels: list[Level], targets: Targets, extent: Extent, options: LossOptions) -> dict[str, LossTerm]:
    def box_loss(offsets: Boxes, anchors: Boxes, wanted: Boxes) -> Float[Array, "..."]:
        return losses.smooth_l1(offsets - boxes.encode(wanted, anchors), options.smooth_l1_beta)

    return _loss(levels, targets, options, box_loss)


def loss_v2(levels: list[Level], targets: Targets, extent: Extent, options: LossOptions) -> dict[str, LossTerm]:
    def box_loss(offsets: Boxes, anchors: Boxes, wanted: Boxes) -> Float[Array, "..."]:
        return 1 - boxes.generalized_iou(boxes.decode(offsets, anchors), wanted)

    return _loss(levels, targets, options, box_loss)


def _loss(
    levels: list[Level], targets: Targets, options: LossOptions, box_loss: Callable[[Boxes, Boxes, Boxes], Array]
) -> dict[str, LossTerm]:
    """Focal and box losses: per image over its positive anchors, then averaged over images."""
    anchors = jnp.concatenate([level.anchors for level in levels])
    matches = jax.vmap(lambda image: match_anchors(anchors, image, _POSITIVE_IOU, _BACKGROUND_IOU))(targets)
    focal = losses.focal([level.logits for level in levels], matches.labels, matches.counts)
    offsets = jnp.concatenate([level.offsets for level in levels], 1)
    regression = jnp.where(matches.is_positive, box_loss(offsets, anchors, matches.boxes), 0).sum(1)

    image_weights = targets.is_image / jnp.maximum(matches.is_positive.sum(1), 1)
    images = targets.is_image.sum()
    return {
        "classification": LossTerm((focal * image_weights).sum(), images, options.class_weight),
        "bbox_regression": LossTerm((regression * image_weights).sum(), images),
    }


def decode(levels: list[Level], extent: Extent) -> Detections:
    def candidates(logits: Float[Array, "anchors classes"], offsets: Boxes, anchors: Boxes) -> Detections:
        chosen, labels, scores = best_pairs(logits, jnp.ones(len(logits)))
        found = jnp.clip(boxes.decode(offsets[chosen], anchors[chosen]), 0, extent)
        return Detections(found, scores, labels, scores > _MIN_SCORE)

    return suppress_levels([jax.vmap(candidates, (0, 0, None))(*level) for level in levels], _NMS_IOU, _MAX_DETECTIONS)
