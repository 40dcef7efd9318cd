"""Faster R-CNN (Ren et al., 2015), as torchvision's `fasterrcnn_resnet50_fpn` and its `_v2`. Class 0 is background."""

from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Bool, Float

from modtr_jax.detectors import boxes, losses, rpn, transform
from modtr_jax.detectors.anchors import Level, Matches, match_anchors
from modtr_jax.detectors.boxes import Boxes
from modtr_jax.detectors.convolution import Features
from modtr_jax.detectors.fpn import FeaturePyramid
from modtr_jax.detectors.layers import BatchNorm, Conv, Norms
from modtr_jax.detectors.nms import suppress
from modtr_jax.detectors.resnet import ResNet
from modtr_jax.detectors.roi_align import roi_align
from modtr_jax.detectors.sampling import sample
from modtr_jax.detectors.structures import Detections, Extent, LossOptions, LossTerm, Targets

_PROPOSALS = 1000
_POSITIVE_IOU, _SAMPLES, _POSITIVE_SHARE = 0.5, 512, 0.25
_OFFSET_SCALE = np.array([10, 10, 5, 5], np.float32)
_MIN_SCORE, _MIN_SIDE, _NMS_IOU, _MAX_DETECTIONS = 0.05, 1e-2, 0.5, 100

_Dense = partial(nn.Dense, kernel_init=nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform"))


class Regions(NamedTuple):
    """The second stage's raw outputs."""

    boxes: Float[Array, "*n r 4"]
    is_valid: Bool[Array, "*n r"]
    logits: Float[Array, "*n r classes"]
    offsets: Float[Array, "*n r classes 4"]


class Stages(NamedTuple):
    levels: list[Level]
    regions: Regions
    matches: Matches | None
    """In training, what each region should predict."""


class BoxHead(nn.Module):
    norms: Norms
    v2: bool

    @nn.compact
    def __call__(self, x: Float[Array, "regions 7 7 c"]) -> Float[Array, "regions 1024"]:
        for i in range(4 if self.v2 else 0):
            x = nn.relu(BatchNorm(self.norms, name=f"{i}.1")(Conv(x.shape[-1], 3, name=f"{i}.0")(x)))
        x = jnp.moveaxis(x, -1, 1).reshape(len(x), -1)  # torch flattens channels first
        for name in ["5"] if self.v2 else ["fc6", "fc7"]:
            x = nn.relu(_Dense(1024, dtype=x.dtype, name=name)(x))
        return x


class FasterRcnn(nn.Module):
    num_classes: int
    norms: Norms
    v2: bool = False
    """Batch norms in the pyramid, a deeper proposal head, and convolutions in the box head."""

    @nn.compact
    def __call__(
        self,
        canvas: Features,
        extent: Extent | None = None,
        targets: Targets | None = None,
        proposal_count: int = _PROPOSALS,
    ) -> Stages:
        """The second stage sees every proposal or, given targets, a sample of the proposals and the true boxes."""
        stages = ResNet(50, self.norms, name="backbone.body")(canvas)
        pyramid = FeaturePyramid("subsampled", self.norms if self.v2 else None, name="backbone.fpn")(stages[1:])
        levels = rpn.ProposalHead(2 if self.v2 else 1, name="rpn.head")(pyramid, canvas.shape[1:3])
        extent = jnp.asarray(transform.extent(transform.size_of(canvas))) if extent is None else extent
        proposals = rpn.propose(levels, extent, proposal_count)
        regions, is_valid, matches = proposals.boxes, proposals.is_valid, None
        if targets is not None:
            regions, matches = jax.vmap(sample_regions)(proposals, targets)
            is_valid = matches.counts

        pooled = roi_align(pyramid[:-1], regions)
        x = BoxHead(self.norms, self.v2, name="roi_heads.box_head")(pooled.reshape(-1, *pooled.shape[2:]))
        x = x.reshape(*is_valid.shape, -1)
        logits = _Dense(self.num_classes, name="roi_heads.box_predictor.cls_score")(x)
        offsets = _Dense(4 * self.num_classes, name="roi_heads.box_predictor.bbox_pred")(x)
        return Stages(levels, Regions(regions, is_valid, logits, offsets.reshape(*logits.shape, 4)), matches)


def sample_regions(proposals: Detections, targets: Targets) -> tuple[Boxes, Matches]:
    is_valid = jnp.concatenate([proposals.is_valid, targets.is_object])
    # Padding becomes a unit square, whose offsets are finite.
    candidates = jnp.where(
        is_valid[:, None], jnp.concatenate([proposals.boxes, targets.boxes]), jnp.array([0, 0, 1, 1])
    )
    matches = match_anchors(candidates, targets, _POSITIVE_IOU, _POSITIVE_IOU, keep_poor_matches=False)
    matches = matches._replace(counts=matches.counts & is_valid)
    chosen, matches = sample(targets.key(stream=1), matches, _SAMPLES, _POSITIVE_SHARE)
    return candidates[chosen], matches


def loss(stages: Stages, targets: Targets, extent: Extent, options: LossOptions) -> dict[str, LossTerm]:
    """Both stages' class and box losses, each over the samples of the whole batch."""
    levels, regions, matches = stages
    assert matches is not None, "the network must be given the targets too"
    counts, labels = matches.counts & targets.is_image[:, None], jnp.maximum(matches.labels, 0)
    cross_entropy = optax.softmax_cross_entropy_with_integer_labels(regions.logits, labels)
    offsets = jnp.take_along_axis(regions.offsets, labels[..., None, None], 2)[:, :, 0]
    box = losses.smooth_l1(offsets - _OFFSET_SCALE * boxes.encode(matches.boxes, regions.boxes), rpn.SMOOTH_L1_BETA)
    return {
        "loss_classifier": LossTerm(cross_entropy.sum(where=counts), counts.sum(), options.class_weight),
        "loss_box_reg": LossTerm(box.sum(where=counts & matches.is_positive), counts.sum()),
        **rpn.loss(levels, targets),
    }


def decode(stages: Stages, extent: Extent) -> Detections:
    def detect(regions: Regions) -> Detections:
        probabilities = nn.softmax(regions.logits)[:, 1:]
        # Probabilities add up to 1, so no more classes than this can pass the threshold.
        scores, labels = lax.top_k(probabilities, min(int(1 / _MIN_SCORE), probabilities.shape[1]))
        offsets = jnp.take_along_axis(regions.offsets, labels[..., None] + 1, 1)
        found = jnp.clip(boxes.decode(offsets / _OFFSET_SCALE, regions.boxes[:, None]), 0, extent)
        is_valid = regions.is_valid[:, None] & (scores > _MIN_SCORE) & boxes.has_sides_of(found, _MIN_SIDE)
        candidates = Detections(found.reshape(-1, 4), scores.ravel(), labels.ravel() + 1, is_valid.ravel())
        return suppress(candidates, _NMS_IOU, _MAX_DETECTIONS)

    return jax.vmap(detect)(stages.regions)
