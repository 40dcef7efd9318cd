"""One set of boxes from the detections in a frame and in its aligned RGB twin."""

from collections.abc import Sequence

import numpy as np
import pycocotools.mask
from jaxtyping import Bool, Float

from modtr_jax.predictor import Found

_SAME_OBJECT_IOU = 0.5
# The frame's own box is free of parallax, and it is the frame that is being labelled.
_OWN_BOX_WEIGHT = 3.0
_MIN_PAIRS_FOR_OFFSETS = 20


def registered(own: Sequence[Found], twins: Sequence[Found], min_score: float) -> list[Found]:
    """The twins' detections, with each edge moved by its median offset in the objects that both views have.

    No two cameras are exactly aligned, and a warm outline is not quite the visible one.
    """
    offsets: list[np.ndarray] = []
    for first, second in zip(own, twins, strict=True):
        is_pair = _is_same(first, second) & (np.minimum(first.scores[:, None], second.scores) >= min_score)
        offsets.extend((first.boxes[:, None] - second.boxes)[is_pair])
    if len(offsets) < _MIN_PAIRS_FOR_OFFSETS:
        return list(twins)
    offset = np.median(offsets, axis=0)
    return [each._replace(boxes=_moved(each.boxes, offset)) for each in twins]


def fuse(own: Found, twin: Found) -> Found:
    """One box for each object.

    Where both views have it, the box is their weighted mean, and it is false only if both are. Repeats within a view
    add nothing.
    """
    boxes, scores, rows = both = Found(*(np.concatenate(parts) for parts in zip(own, twin, strict=True)))
    is_own, is_same = np.arange(len(scores)) < len(own.scores), _is_same(both, both)
    weights = np.where(is_own, _OWN_BOX_WEIGHT, 1)
    is_free = np.ones(len(scores), bool)
    for best in np.argsort(-scores, kind="stable"):
        if is_free[best]:
            support = scores * (is_same[best] & is_free & (is_own != is_own[best]))
            other = support.argmax()
            pair = [best, other]
            boxes[best] = np.average(boxes[pair], 0, weights[pair] * [scores[best], support[other]])
            is_free &= ~is_same[best]
            is_free[best] = True
            scores[best] = 1 - (1 - scores[best]) * (1 - support[other])
    order = np.argsort(-scores[is_free], kind="stable")
    return Found(*(part[is_free][order] for part in (boxes, scores, rows)))


def _is_same(first: Found, second: Found) -> Bool[np.ndarray, "first second"]:
    # Not the detectors' own IoU, which would compile for each number of boxes.
    a, b = (np.hstack([each.boxes[:, :2], each.boxes[:, 2:] - each.boxes[:, :2]]) for each in (first, second))
    overlaps = np.reshape(pycocotools.mask.iou(a, b, [False] * len(b)), (len(a), len(b)))
    return (overlaps > _SAME_OBJECT_IOU) & (first.rows[:, None] == second.rows)


def _moved(boxes: Float[np.ndarray, "k 4"], offset: Float[np.ndarray, "4"]) -> Float[np.ndarray, "k 4"]:
    """A box that would turn inside out stays as it is."""
    moved = boxes + offset
    return np.where((moved[:, 2:] > moved[:, :2]).all(1, keepdims=True), moved, boxes)
