"""From images to a detector's canvas, differentiably: torchvision's `GeneralizedRCNNTransform`."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Images = Float[Array, "n h w 3"]
Size = tuple[int, int]
"""Height, width."""


class Convention(NamedTuple):
    """What a detector expects of its canvas. The defaults are torchvision's."""

    min_size: int = 800
    max_size: int = 1333
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    multiple: int = 32
    padding: float = 0.0
    """The value of the padding, after normalisation."""


def size_of(images: Images) -> Size:
    return images.shape[1], images.shape[2]


def resized(size: Size, min_size: int, max_size: int) -> Size:
    """`size` scaled until its short side reaches `min_size` or its long side `max_size`, then floored."""
    scale = min(min_size / min(size), max_size / max(size))
    height, width = (max(math.floor(side * scale), 1) for side in size)
    return height, width


def to_canvas(images: Images, size: Size, convention: Convention) -> Images:
    """Normalises, resizes to `size`, and pads below and to the right up to a multiple."""
    images = (images - np.array(convention.mean, np.float32)) / np.array(convention.std, np.float32)
    images = _stretch(_stretch(images, size[1], axis=2), size[0], axis=1)
    below, right = (-side % convention.multiple for side in size)
    return jnp.pad(images, ((0, 0), (0, below), (0, right), (0, 0)), constant_values=convention.padding)


def _stretch(images: Images, length: int, axis: int) -> Images:
    """Bilinear, without antialiasing. `jax.image.resize` gives the same, but multiplies by a whole matrix."""
    old = images.shape[axis]
    if length == old:
        return images
    points = ((np.arange(length) + 0.5) * (old / length) - 0.5).clip(0, old - 1)
    before, after = (jnp.take(images, near(points).astype(np.int32), axis, mode="clip") for near in (np.floor, np.ceil))
    share = (points % 1).astype(np.float32).reshape(-1, *[1] * (3 - axis))
    return before * (1 - share) + after * share


def extent(size: Size) -> np.ndarray:
    height, width = size
    return np.array([width, height, width, height], np.float32)
