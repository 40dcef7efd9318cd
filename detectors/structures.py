"""What goes into and comes out of every detector."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt

Variables = dict[str, Any]
"""Flax variable collections: `params`, `batch_stats`, and `constants`, which never train."""

Extent = Float[Array, "4"]
"""An image's width, height, width, height: what turns relative boxes into pixels."""


class Targets(NamedTuple):
    """A batch's annotations, padded to a fixed number of boxes."""

    boxes: Float[Array, "*n m 4"]
    labels: Int[Array, "*n m"]
    """Rows of the detector's class head."""
    is_object: Bool[Array, "*n m"]
    is_ignored: Bool[Array, "*n m"]
    """Regions that count as neither object nor background. A slot with neither flag is padding."""
    is_image: Bool[Array, "*n"]
    """False for an image that only fills the batch."""
    seeds: UInt[Array, "*n"]
    """For a loss that samples. Each image brings its own, so its sample is the same on any device."""

    def key(self, stream: int) -> Array:
        """One image's random key."""
        return jax.random.fold_in(jax.random.key(self.seeds), stream)


class Detections(NamedTuple):
    """Detections by falling score, padded to the detector's limit."""

    boxes: Float[Array, "*n d 4"]
    scores: Float[Array, "*n d"]
    labels: Int[Array, "*n d"]
    is_valid: Bool[Array, "*n d"]


class LossTerm(NamedTuple):
    """A mean, kept as its sum and its normaliser so that it can be taken over many devices."""

    total: Float[Array, ""]
    normaliser: Float[Array, ""]
    weight: float = 1.0

    def share(self, axis_name: str | None = None) -> Float[Array, ""]:
        """This device's part of the unweighted mean; the parts of all devices add up to the mean."""
        normaliser = lax.stop_gradient(self.normaliser)
        if axis_name is not None:
            normaliser = lax.psum(normaliser, axis_name)
        return self.total / jnp.maximum(normaliser, 1)


@dataclass(frozen=True)
class LossOptions:
    smooth_l1_beta: float = 0.0
    """Where RetinaNet's box loss turns from quadratic to linear; 0 is torchvision's plain L1."""
    proposals: int = 2000
    """How many proposals Faster R-CNN samples from."""
    auxiliary_weight: float = 0.0
    """The weight of DETR's loss on each earlier layer of its decoder."""
    class_weight: float = 1.0
    """A factor on the terms for classes."""
