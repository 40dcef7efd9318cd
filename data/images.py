"""Image files: Pillow reads their headers, and OpenCV, which keeps every bit depth, their pixels."""

import contextlib
import io
import warnings
import zlib
from dataclasses import dataclass
from typing import IO, Literal, NamedTuple, Protocol

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin, UnidentifiedImageError

from modtr_jax.data import DataError
from modtr_jax.data.files import reading

MAX_PIXELS = 100_000_000

Depth = Literal["8-bit", "16-bit", "32-bit", "float"]
Size = tuple[int, int]
"""Height, width."""

_END_MARKERS = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}


class TooLargeError(DataError):
    def __init__(self, source: object, max_pixels: int) -> None:
        super().__init__(source, max_pixels)

    def __str__(self) -> str:
        source, max_pixels = self.args
        return f"{source} is over the limit of {max_pixels / 10**6:g} megapixels. Tile or reduce it."


class ImageSource(Protocol):
    """A path, or anything else that opens like one."""

    def open(self, mode: Literal["rb"], /) -> IO[bytes]: ...


@dataclass(frozen=True, eq=False)
class Decoded:
    """Pixels that are in memory already, in place of a file."""

    name: str
    pixels: np.ndarray

    def open(self, mode: Literal["rb"], /) -> IO[bytes]:
        raise io.UnsupportedOperation(f"{self.name} has no file")

    def __str__(self) -> str:
        return self.name


class Header(NamedTuple):
    stored_size: Size
    channels: int
    depth: Depth
    orientation: int
    """The EXIF orientation to apply; 1 leaves the pixels as they are stored."""
    fingerprint: int
    """Equal for identical files, and seldom otherwise."""

    @property
    def size(self) -> Size:
        height, width = self.stored_size
        return (width, height) if self.orientation >= 5 else (height, width)


def read_header(source: ImageSource, max_pixels: int = MAX_PIXELS) -> Header:
    """Describes an image and checks that it is whole, without decoding it unless in doubt."""
    with reading(source), source.open("rb") as file:
        length = file.seek(0, io.SEEK_END)
        file.seek(max(length - 1024, 0))
        tail = file.read()
        image = _open(file, source, max_pixels)
        header = Header(
            stored_size=(image.height, image.width),
            channels=1 if image.mode != "P" and Image.getmodebase(image.mode) == "L" else 3,
            depth=_depth(image),
            # Both libraries turn a TIFF by themselves, and Pillow would decode a PNG to look for late tags.
            orientation=_orientation(image) if "exif" in image.info and image.format != "TIFF" else 1,
            fingerprint=length << 32 | zlib.crc32(tail),
        )
        if not _is_surely_whole(image, length, tail):
            image.load()
        return header


def decode(source: ImageSource, header: Header) -> np.ndarray:
    """Height × width × channels, in the file's own number type, without any alpha."""
    if isinstance(source, Decoded):
        return source.pixels
    flags = cv2.IMREAD_ANYDEPTH | (cv2.IMREAD_COLOR_RGB if header.channels == 3 else cv2.IMREAD_GRAYSCALE)
    if header.orientation == 1:
        flags |= cv2.IMREAD_IGNORE_ORIENTATION
    pixels = None
    with reading(source), source.open("rb") as file, contextlib.suppress(cv2.error):
        pixels = cv2.imdecode(np.frombuffer(file.read(), np.uint8), flags)
    if pixels is None or pixels.shape[:2] != header.size:
        raise DataError(f"{source} cannot be decoded: it is damaged. Replace or remove it.")
    return pixels.reshape(*header.size, -1)


def resize(pixels: np.ndarray, size: Size) -> np.ndarray:
    if pixels.shape[:2] == size:
        return pixels
    # Bilinear weights skip source pixels below half size.
    method = cv2.INTER_AREA if 2 * size[0] <= len(pixels) else cv2.INTER_LINEAR
    return cv2.resize(pixels, size[::-1], interpolation=method).reshape(*size, -1)


def to_16_bits(pixels: np.ndarray) -> np.ndarray:
    """From 8 or 16 bits, so that white stays white."""
    return pixels * np.uint16(257) if pixels.dtype == np.uint8 else pixels


def require_within(pixels: int, max_pixels: int, source: object) -> None:
    if pixels > max_pixels:
        raise TooLargeError(source, max_pixels)


def _open(file: IO[bytes], source: ImageSource, max_pixels: int) -> ImageFile.ImageFile:
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(file, formats=("JPEG", "PNG", "TIFF", "BMP", "WEBP", "PPM"))
    except Image.DecompressionBombError as error:
        raise TooLargeError(source, max_pixels) from error
    except UnidentifiedImageError as error:
        raise DataError(
            f"{source} is truncated, or is not a JPEG, PNG, TIFF, BMP, WebP or PNM image of up to 32 bits."
        ) from error
    require_within(image.width * image.height, max_pixels, source)
    return image


def _depth(image: ImageFile.ImageFile) -> Depth:
    if image.mode == "F":
        return "float"
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        bits = max(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, (1,)))
        return "8-bit" if bits <= 8 else "16-bit" if bits <= 16 else "32-bit"
    # Pillow calls a 16-bit colour PNG plain RGB; only its raw mode tells.
    is_deep = image.mode.startswith("I") or (image.format == "PNG" and ";16" in str(image.tile[0].args))
    return "16-bit" if is_deep else "8-bit"


def _orientation(image: Image.Image) -> int:
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return orientation if orientation in range(1, 9) else 1


def _is_surely_whole(image: ImageFile.ImageFile, length: int, tail: bytes) -> bool:
    if isinstance(image, TiffImagePlugin.TiffImageFile) and TiffImagePlugin.STRIPBYTECOUNTS in image.tag_v2:
        starts, lengths = (image.tag_v2[TiffImagePlugin.STRIPOFFSETS], image.tag_v2[TiffImagePlugin.STRIPBYTECOUNTS])
        return starts[-1] + lengths[-1] <= length
    return image.format in _END_MARKERS and tail.endswith(_END_MARKERS[image.format])
