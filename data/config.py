"""The `data.*` keys of a config."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

Probability = Annotated[float, Meta(ge=0, le=1)]
Side = Annotated[int, Meta(ge=32, le=8192)]
Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0)]
NonNegative = Annotated[float, Meta(ge=0)]


@dataclass(frozen=True)
class SplitFiles:
    """A split named outright, for a layout that is not recognised. Paths start at `data.root`."""

    annotations: str = ""
    """A COCO JSON file, or a folder of VOC XML files or YOLO labels."""
    images: str = ""
    """The folder of images."""


@dataclass(frozen=True)
class Augmentation:
    """Random changes to training images. All are off unless set."""

    flip: Probability = 0.0
    """The chance of a left-right flip."""
    min_zoom: Annotated[float, Meta(ge=0.1, le=1)] = 1.0
    """Frames are scaled by a factor from min_zoom to max_zoom, then cropped or padded at a random place."""
    max_zoom: Annotated[float, Meta(ge=1, le=10)] = 1.0
    """See min_zoom."""
    gain: Probability = 0.0
    """Pixel values are multiplied by a factor within this distance of 1."""
    noise: Probability = 0.0
    """The largest standard deviation of added Gaussian noise, where white is 1."""
    mosaic: Probability = 0.0
    """The chance that an image is put together from four frames."""


@dataclass(frozen=True)
class DataConfig:
    """Where the data set is, and how it is read."""

    root: str = ""
    """The set's folder; its layout is recognised from the files."""
    more_roots: tuple[str, ...] = ()
    """Further sets to train on and score, read with the same settings. Each set is sampled equally often."""
    classes: tuple[str, ...] = ()
    """The classes to use; other boxes are dropped, or ignored if only a model names their class. Default: all."""
    aliases: tuple[str, ...] = ()
    """Pairs like deer=horse: a class of the set, then a class of the detector, `ignore` or `drop`."""
    modality: Literal["thermal", "infrared", "thermal16", "rgb", "visible"] = "thermal"
    """The side of a paired set. infrared means thermal, and visible means rgb."""
    paired_root: str = ""
    """A folder with the aligned RGB frames under the same relative paths, if the set does not hold them."""
    labels: Literal["set", "model"] = "set"
    """Train on the set's boxes, or on what the detector finds in the frames and in their aligned RGB twins."""
    sure_score: Annotated[float, Meta(gt=0, le=1)] | None = None
    """With model labels, a detection with this score is an object. Default: 0.5 to 0.95, by the detector."""
    unsure_score: Annotated[float, Meta(gt=0, le=1)] | None = None
    """A detection between this score and sure_score is neither object nor background. Default: 0.4 × sure_score."""
    label_size: Side | None = None
    """While it labels, the detector's min_size is at least this."""
    scaling: str = "auto"
    """auto (8-bit frames as they are, deeper ones by percentile), percentile, or a range like 7000:8000."""
    val_fraction: Annotated[float, Meta(gt=0, lt=1)] = 0.2
    """The share of train that is held out when the set has no validation split."""
    val_from: Literal["runs", "random"] = "runs"
    """Hold out runs of consecutive frames, which leak less from video, or single random frames."""
    train_fraction: Annotated[float, Meta(gt=0, le=1)] = 1.0
    """Train on a seeded share of the training images."""
    train_count: Count | None = None
    """Train on this many seeded training images; overrides train_fraction."""
    cache_gib: NonNegative = 2.0
    """Decoded training frames are kept in memory if they all fit in this many GiB."""
    augment: Augmentation = Augmentation()
    train: SplitFiles = SplitFiles()
    val: SplitFiles = SplitFiles()
    test: SplitFiles = SplitFiles()
