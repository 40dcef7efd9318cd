"""A run, a bundle or a bare detector, ready to name what it finds in images."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypedDict, cast

import numpy as np
from PIL import Image

from modtr_jax import UsageError
from modtr_jax.bundle import Bundle
from modtr_jax.config import DetectorConfig
from modtr_jax.data.canvases import parse_canvas
from modtr_jax.data.images import MAX_PIXELS, Depth, Size
from modtr_jax.data.in_memory import AnyImage, as_frame
from modtr_jax.data.pipeline import read_ahead
from modtr_jax.data.scaling import Scaling
from modtr_jax.detectors.detector import Pretrained
from modtr_jax.devices import prepare_runtime
from modtr_jax.method import bare_predictor, configured, load_detector
from modtr_jax.predictor import Found, Input, Predictor
from modtr_jax.storage import Location
from modtr_jax.threshold import Threshold


class Detection(TypedDict):
    label: str
    score: float
    bbox: list[float]
    """x, y, width and height, in the image's pixels."""


@dataclass(frozen=True)
class Deployed:
    predictor: Predictor
    names: dict[int, str]
    threshold: Threshold = Threshold()
    usual_depth: Depth | None = None

    @classmethod
    def of(
        cls, bundle: Bundle, pretrained: Pretrained, canvases: Sequence[Size] = (), batch_size: int | None = None
    ) -> Self:
        own, predictor = bundle.description, bundle.method(pretrained).predictor(bundle.trained, canvases, batch_size)
        return cls(predictor, own.names, own.threshold, own.sensor.depth if own.sensor else None)

    @classmethod
    def bare(cls, pretrained: Pretrained, canvases: Sequence[Size] = (), batch_size: int | None = None) -> Self:
        """At the detector's own default size, whatever size a run had it at."""
        detector = pretrained.detector
        predictor = bare_predictor(
            configured(pretrained, DetectorConfig(detector.name)), Scaling(), canvases, batch_size
        )
        return cls(predictor, {row: name for row, name in enumerate(detector.classes) if name}, usual_depth="8-bit")

    def __call__(self, images: AnyImage | Iterable[AnyImage], threshold: float | None = None) -> list[Any]:
        """One image's detections, by falling score; or, for several images, a list of such lists.

        An image is a path, a file's bytes, a Pillow image, or an array of height × width (× channels, as RGB).
        """
        lowest = self.threshold.unless(threshold)
        is_one = isinstance(images, str | os.PathLike | bytes | Image.Image) or getattr(images, "ndim", 4) < 4
        numbered = enumerate(cast(Iterable[AnyImage], [images] if is_one else images))
        # Copied as they come: a camera's generator may fill one buffer again and again.
        copies = ((np.array(image) if isinstance(image, np.ndarray) else image, f"Image {i}") for i, image in numbered)
        predictions = self.predictor.stream(read_ahead(lambda each: self.read(*each), copies))
        results = [self.detections(each.found, lowest) for each in predictions]
        return results[0] if is_one else results

    def read(self, image: AnyImage, name: str, max_pixels: int = MAX_PIXELS) -> Input:
        return self.predictor.read(as_frame(image, name, self.usual_depth, max_pixels))

    def detections(self, found: Found, threshold: float) -> list[Detection]:
        records = found.select(self.names, threshold).records()
        return [Detection(label=self.names[row], score=score, bbox=box) for row, score, box in records]


def load(
    run_or_bundle: Location, weights: str | None = None, canvases: Sequence[str] = (), batch_size: int | None = None
) -> Deployed:
    """A trained model; call it on images to get their detections.

    Args:
        run_or_bundle: a run's folder, or a file from `modtr export`.
        weights: the frozen detector's file, if that is no longer where training had it.
        canvases: sizes like "640x512" that images are letterboxed to, so that no other size is compiled.
        batch_size: images at once on each device. The default is 1 on a CPU, and otherwise 8.
    """
    sizes = _prepare(canvases, batch_size)
    bundle = Bundle.open(run_or_bundle)
    return Deployed.of(bundle, bundle.detector(weights), sizes, batch_size)


def load_bare(name: str, weights: str | None, canvases: Sequence[str], batch_size: int | None) -> Deployed:
    sizes = _prepare(canvases, batch_size)
    return Deployed.bare(load_detector(DetectorConfig(name, weights)), sizes, batch_size)


def _prepare(canvases: Sequence[str], batch_size: int | None) -> list[Size]:
    if batch_size is not None and batch_size < 1:
        raise UsageError(f"The batch size is {batch_size}. Give 1 or more.")
    prepare_runtime()
    return [parse_canvas(each) for each in canvases]
