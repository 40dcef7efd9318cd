"""A data set as a config describes it: its splits, read when first needed, in their roles."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from modtr_jax.data import DataError
from modtr_jax.data.config import DataConfig
from modtr_jax.data.files import ImageFinder
from modtr_jax.data.images import ImageSource, read_header
from modtr_jax.data.index import Frame, Index, Listing, build_index
from modtr_jax.data.layouts import recognise
from modtr_jax.data.splits import describe_overlap, hold_out, subset

_NO_TWIN = "images without an RGB twin were left out"


class Pairs(NamedTuple):
    """The frames of a split that have an aligned RGB twin, and those twins, without any boxes."""

    own: Index
    rgb: Index


class Dataset:
    def __init__(self, config: DataConfig, seed: int = 0) -> None:
        self.config = config
        self.layout = recognise(config)
        self._seed = seed
        self._indices: dict[str, Index] = {}
        self._finder = ImageFinder()

    def read(self, split: str) -> Index:
        """A split as it lies on disk, faults and all."""
        if split not in self.layout.splits:
            raise DataError(f"{self.config.root} has no {split} split. It has: {', '.join(self.layout.splits)}.")
        if split not in self._indices:
            listing = self.layout.splits[split]()
            if self.config.modality in ("rgb", "visible") and not self.layout.is_rgb:
                listing = self._rgb_side(listing)
            self._indices[split] = build_index(split, listing)
        return self._indices[split]

    def split(self, name: str) -> Index:
        """A split as a run uses it. Where there is no labelled test split, val stands in under its own name."""
        if name == "train":
            train = self._trainable if self.has_val else self._held_out[0]
            count = self.config.train_count or max(round(self.config.train_fraction * len(train.frames)), 1)
            return subset(train, count, self._seed)
        if name == "val" or (name == "test" and not self._has_test()):
            return self.checked("val") if self.has_val else self._held_out[1]
        return self.checked(name)

    @cached_property
    def has_val(self) -> bool:
        """Whether there is a val split to validate on. For model labels, it needs frames with an RGB twin."""
        if "val" not in self.layout.splits:
            return False
        return self.config.labels == "set" or bool(self._with_twins(self.checked("val")))

    def pairs(self, index: Index) -> Pairs:
        twins = self._with_twins(index)
        own = [Frame(frame.id, frame.image, frame.header) for frame in twins]
        rgb = [Frame(frame.id, twin, read_header(twin)) for frame, twin in twins.items()]
        return Pairs(Index(index.split, own, {}), Index(index.split, rgb, {}))

    def paired_rgb(self, image: ImageSource) -> Path | None:
        """The aligned RGB frame, if there is one."""
        if not isinstance(image, Path):
            return None
        if self.config.paired_root and image.is_relative_to(self.layout.root):
            folder = Path(self.config.paired_root).expanduser()
            beside = self._finder.find(folder, image.relative_to(self.layout.root).as_posix())
            return beside or self._finder.find(folder, image.name)
        expected = self.layout.rgb_of(image) if self.layout.rgb_of else None
        return self._finder.find(expected.parent, expected.name) if expected else None

    def _with_twins(self, index: Index) -> dict[Frame, Path]:
        """An RGB folder inside the set's own is listed too, and its frames are their own twins."""
        twins = {frame: self.paired_rgb(frame.image) for frame in index.frames}
        return {frame: twin for frame, twin in twins.items() if twin and not twin.samefile(str(frame.image))}

    @cached_property
    def _trainable(self) -> Index:
        train = self.checked("train")
        if self.config.labels == "set":
            return train
        if not (paired := list(self._with_twins(train))):
            raise DataError(
                f"data.labels is model, but no training frame of {self.config.root} has an aligned RGB twin. Point "
                f"data.paired_root at a folder that holds them under the same paths or names, such as "
                f"{Path(str(train.frames[0].image)).name}."
            )
        left_out = Counter({_NO_TWIN: len(train.frames) - len(paired)})
        return replace(train, frames=paired, repairs=train.repairs + left_out)

    def _rgb_side(self, listing: Listing) -> Listing:
        """The frames that have an RGB twin, which takes their place."""
        images = list(listing.images)
        paired = [image._replace(image=rgb) for image in images if (rgb := self.paired_rgb(image.image))]
        if not paired:
            raise DataError(
                f"data.modality is {self.config.modality}, but no aligned RGB frames were found for "
                f"{self.config.root}. Say where they are with data.paired_root, or leave data.modality out."
            )
        left_out = Counter(listing.left_out, **{_NO_TWIN: len(images) - len(paired)})
        return Listing(paired, listing.category_ids, left_out)

    def checked(self, split: str) -> Index:
        """A split as it lies on disk, or an error if any of its images has a fault."""
        index = self.read(split)
        if index.faults:
            others = len(index.faults) - 1
            more = f"\n{others} more images have faults; `modtr inspect` lists them." if others else ""
            raise DataError(index.faults[0] + more)
        if not index.frames:
            raise DataError(f"The {split} split of {self.config.root} has no images.")
        return index

    def _has_test(self) -> bool:
        return "test" in self.layout.splits and bool(self.checked("test").box_counts())

    @cached_property
    def _held_out(self) -> tuple[Index, Index]:
        return hold_out(self._trainable, self.config.val_fraction, self.config.val_from, self._seed)


def require_disjoint(indices: Sequence[Index]) -> None:
    for first, second in itertools.combinations(indices, 2):
        if first.split != second.split and (overlap := describe_overlap(first, second)):
            raise DataError(overlap)
