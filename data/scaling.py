"""From a sensor's numbers to integer pixels whose full range stands for [0, 1]."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from modtr_jax.data import DataError
from modtr_jax.data.images import Depth, Size, decode, resize
from modtr_jax.data.index import Frame

PERMILLES = (1, 999)
"""The 0.1st and the 99.9th percentile."""
PERCENTILE_SAMPLE = 100_000


@dataclass(frozen=True)
class Scaling:
    stretch_8_bit: bool = False
    """Whether 8-bit frames are stretched between their percentiles too; deeper ones always are."""
    fixed_range: tuple[float, float] | None = None
    """The values that become 0 and 1 in every frame, in place of the percentiles."""
    depth: Depth | None = None
    """The bit depth that the fixed range was made for."""

    @classmethod
    def for_frames(cls, setting: str, frames: Sequence[Frame]) -> "Scaling":
        """The scaling that `data.scaling` asks for. A fixed range is checked against a few of the frames."""
        if setting in ("auto", "percentile"):
            return cls(stretch_8_bit=setting == "percentile")
        number = r"\s*(-?\d+(?:\.\d+)?)\s*"
        match = re.fullmatch(f"{number}[:,]{number}", setting)
        if not match or float(match[1]) >= float(match[2]):
            raise DataError(
                f"data.scaling={setting} is not auto, percentile, or a range from low to high like 7000:8000."
            )
        low, high = float(match[1]), float(match[2])
        samples = [decode(frame.image, frame.header) for frame in frames[:: math.ceil(len(frames) / 8)]]
        if not any(((pixels > low) & (pixels < high)).any() for pixels in samples):
            raise DataError(
                f"data.scaling={setting} would leave the frames blank: {frames[0].image}, for one, is "
                f"{frames[0].header.depth} and runs from {np.nanmin(samples[0]):g} to {np.nanmax(samples[0]):g}."
            )
        return cls(fixed_range=(low, high), depth=frames[0].header.depth)

    def check(self, frame: Frame) -> None:
        if self.fixed_range and frame.header.depth != self.depth:
            low, high = self.fixed_range
            raise DataError(
                f"{frame.image} is {frame.header.depth}, but the range {low:g}:{high:g} was made for {self.depth} "
                f"frames. Give {self.depth} frames, or train with data.scaling=auto."
            )

    def dtype(self, depth: Depth) -> type[np.unsignedinteger]:
        is_untouched = depth == "8-bit" and not self.stretch_8_bit and not self.fixed_range
        return np.uint8 if is_untouched else np.uint16

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        """Stretches to 16 bits. A pixel that is not a number becomes black."""
        low, high = self.fixed_range or _robust_range(pixels)
        stretched = pixels.astype(np.float32)
        stretched -= low
        stretched *= 65535 / (high - low) if high > low else 0
        return np.rint(np.fmin(np.fmax(stretched, 0), 65535)).astype(np.uint16)


def _robust_range(pixels: np.ndarray) -> tuple[float, float]:
    step = math.isqrt(pixels.shape[0] * pixels.shape[1] // PERCENTILE_SAMPLE) + 1
    sample = pixels[::step, ::step]
    sample = sample[np.isfinite(sample)]
    if sample.size == 0:
        return 0, 0
    low, high = np.percentile(sample, np.divide(PERMILLES, 10), method="nearest")
    if low == high:  # a speck on a flat ground, which is then all there is to see
        low, high = pixels[np.isfinite(pixels)].min(), pixels[np.isfinite(pixels)].max()
    return float(low), float(high)


@dataclass(frozen=True)
class FrameReader:
    """Turns a frame into a model's input, alike in training, evaluation and prediction."""

    scaling: Scaling = Scaling()
    max_size: int | None = None
    """A frame with a longer side is reduced to this."""

    def size(self, frame: Frame) -> Size:
        height, width = frame.header.size
        scale = min(self.max_size / max(height, width), 1) if self.max_size else 1
        return max(round(height * scale), 1), max(round(width * scale), 1)

    def dtype(self, frame: Frame) -> type[np.unsignedinteger]:
        return self.scaling.dtype(frame.header.depth)

    def read(self, frame: Frame) -> np.ndarray:
        self.scaling.check(frame)
        pixels = decode(frame.image, frame.header)
        if self.dtype(frame) is np.uint16:
            pixels = self.scaling.apply(pixels)
        return resize(pixels, self.size(frame))
