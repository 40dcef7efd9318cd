"""Frames from what a program holds: paths, the bytes of a file, Pillow images and arrays."""

import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageOps

from modtr_jax.data import DataError
from modtr_jax.data.files import reading
from modtr_jax.data.images import MAX_PIXELS, Decoded, Depth, Header, read_header, require_within
from modtr_jax.data.index import Frame

AnyImage = str | os.PathLike[str] | bytes | Image.Image | ArrayLike

_DEPTHS: dict[str, Depth] = {
    "uint8": "8-bit",
    "uint16": "16-bit",
    "int16": "16-bit",
    "uint32": "32-bit",
    "int32": "32-bit",
    "float16": "float",
    "float32": "float",
    "float64": "float",
}


@dataclass(frozen=True)
class _Encoded:
    name: str
    content: bytes

    def open(self, mode: Literal["rb"], /) -> IO[bytes]:
        return io.BytesIO(self.content)

    def __str__(self) -> str:
        return self.name


def as_frame(image: AnyImage, name: str, usual_depth: Depth | None = None, max_pixels: int = MAX_PIXELS) -> Frame:
    """A frame that reads as a file with the same values would. `name` stands in messages for what has no path.

    Where frames are usually 8-bit, floats can only mean such a frame divided by 255.
    """
    if isinstance(image, str | os.PathLike):
        return Frame(os.fspath(image), Path(image), read_header(Path(image), max_pixels))
    if isinstance(image, bytes):
        source = _Encoded(name, image)
        return Frame(name, source, read_header(source, max_pixels))
    pixels = _pillow_pixels(image, name) if isinstance(image, Image.Image) else np.asarray(image)
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size or pixels.dtype.name not in _DEPTHS:
        raise DataError(
            f"{name} is {pixels.dtype} of shape {pixels.shape}. Give height × width, or height × width × 1, 3 or 4 "
            f"channels, as one of {', '.join(_DEPTHS)}."
        )
    pixels = pixels[..., :3]
    require_within(pixels.shape[0] * pixels.shape[1], max_pixels, name)
    if usual_depth == "8-bit" and pixels.dtype.kind == "f":
        if not 0 <= pixels.min() <= pixels.max() <= 1:
            raise DataError(
                f"{name} runs from {pixels.min():g} to {pixels.max():g}, but the model is for 8-bit frames. "
                "Give uint8, or floats from 0 to 1."
            )
        pixels = np.rint(255 * pixels).astype(np.uint8)
    header = Header(pixels.shape[:2], pixels.shape[2], _DEPTHS[pixels.dtype.name], orientation=1, fingerprint=0)
    return Frame(name, Decoded(name, pixels), header)


def _pillow_pixels(image: Image.Image, name: str) -> np.ndarray:
    with reading(name):
        image = ImageOps.exif_transpose(image)
    if image.mode in ("L", "F") or image.mode.startswith("I"):
        return np.asarray(image)
    return np.asarray(image.convert("RGBA"))
