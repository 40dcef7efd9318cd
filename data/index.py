"""The one form that every layout is read into: a split's frames, with checked images and repaired boxes."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from modtr_jax.data import DataError
from modtr_jax.data.images import Header, ImageSource, Size, read_header

Id = int | str


class Box(NamedTuple):
    """A box as an annotation file states it."""

    label: str
    x1: float
    y1: float
    x2: float
    y2: float
    is_ignored: bool = False


class Annotated(NamedTuple):
    """What a layout knows about one image before the image is opened."""

    id: Id
    image: ImageSource
    boxes: Sequence[Box]
    stated_size: Size | None = None
    is_relative: bool = False
    """Whether coordinates are fractions of the image's sides."""


class Listing(NamedTuple):
    """What a layout reads for one split."""

    images: Iterable[Annotated]
    category_ids: dict[str, Id]
    """The classes that the layout declares. Any other class is its own id."""
    left_out: Counter[str] | None = None
    """Images that are not listed, by the reason."""


@dataclass(frozen=True, slots=True, eq=False)
class Frame:
    id: Id
    image: ImageSource
    header: Header
    boxes: Float[np.ndarray, "m 4"] = field(default_factory=lambda: np.zeros((0, 4), np.float32))
    """x1, y1, x2, y2 in the image's pixels."""
    labels: Int[np.ndarray, "m"] = field(default_factory=lambda: np.zeros(0, np.int32))
    """Positions in the index's `classes`."""
    is_ignored: Bool[np.ndarray, "m"] = field(default_factory=lambda: np.zeros(0, bool))

    @property
    def relative_boxes(self) -> Float[np.ndarray, "m 4"]:
        """As fractions of the image's sides."""
        return self.boxes / (self.header.size[::-1] * 2)


@dataclass(frozen=True, eq=False)
class Index:
    split: str
    frames: Sequence[Frame]
    classes: dict[str, Id]
    """Each class as it is spelt in the files, with the set's own id for it."""
    repairs: Counter[str] = field(default_factory=Counter)
    faults: Sequence[str] = ()
    """Why images were left out. An index with faults is fit for inspection only."""
    is_model_labelled: bool = False

    @property
    def title(self) -> str:
        """The split's name, wherever a score on it is shown."""
        return f"model-labelled {self.split}" if self.is_model_labelled else self.split

    def box_counts(self) -> dict[str, int]:
        """Boxes per class that has any, ignored ones included."""
        labels = np.concatenate([np.zeros(0, int), *(frame.labels for frame in self.frames)])
        counts = np.bincount(labels, minlength=len(self.classes))
        return {name: int(count) for name, count in zip(self.classes, counts, strict=True) if count}


def build_index(split: str, listing: Listing) -> Index:
    positions = {name: position for position, name in enumerate(listing.category_ids)}
    repairs = +Counter(listing.left_out)
    frames, faults = [], []
    for annotated in listing.images:
        try:
            frames.append(_frame(annotated, positions, repairs))
        except DataError as fault:
            faults.append(str(fault))
    classes = {name: listing.category_ids.get(name, name) for name in positions}
    return Index(split, frames, classes, repairs, faults)


def _frame(annotated: Annotated, positions: dict[str, int], repairs: Counter[str]) -> Frame:
    header = _agreeing_header(annotated)
    height, width = header.size
    scale_x, scale_y = (width, height) if annotated.is_relative else (1, 1)
    corners, labels, ignored = [], [], []
    for label, x1, y1, x2, y2, is_ignored in annotated.boxes:
        if not math.isfinite(x1 + y1 + x2 + y2):
            raise DataError(f"A {label} box of {annotated.image} has a coordinate that is not a number.")
        box = _repaired(x1 * scale_x, y1 * scale_y, x2 * scale_x, y2 * scale_y, header.size, repairs)
        if box:
            corners.append(box)
            labels.append(positions.setdefault(label, len(positions)))
            ignored.append(is_ignored)
    boxes = np.array(corners, np.float32) if corners else np.zeros((0, 4), np.float32)
    return Frame(annotated.id, annotated.image, header, boxes, np.array(labels, np.int32), np.array(ignored, bool))


def _agreeing_header(annotated: Annotated) -> Header:
    header = read_header(annotated.image)
    stated = annotated.stated_size
    if stated is None or 0 in stated or stated == header.size:
        return header
    if stated == header.stored_size:  # the labelling tool did not apply the EXIF rotation
        return header._replace(orientation=1)
    raise DataError(
        f"{annotated.image} is {header.size[1]}×{header.size[0]}, but its annotation says {stated[1]}×{stated[0]}. "
        "Use the image that was labelled, or rescale the boxes."
    )


def _repaired(
    x1: float, y1: float, x2: float, y2: float, size: Size, repairs: Counter[str]
) -> tuple[float, float, float, float] | None:
    height, width = size
    if x1 > x2 or y1 > y2:
        repairs["boxes with reversed corners were sorted"] += 1
        x1, y1, x2, y2 = min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)
    overhang = max(-x1, -y1, x2 - width, y2 - height)
    if overhang > 0:
        x1, y1, x2, y2 = max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)
    if min(x2 - x1, y2 - y1) < 0.01:
        repairs["boxes with no area inside their image were dropped"] += 1
        return None
    if overhang > 0.01:  # any less is the rounding of relative coordinates
        repairs["boxes partly outside their image were clipped"] += 1
    return x1, y1, x2, y2
