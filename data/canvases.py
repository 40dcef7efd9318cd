"""The few sizes that frames of any size are drawn on, so that few shapes are compiled."""

import math
import re
import statistics
from collections import Counter
from collections.abc import Sequence

from modtr_jax.data import DataError
from modtr_jax.data.images import Size

MAX_TRAINING_CANVASES = 3
_MAX_SIDE = 8192


def choose_canvases(sizes: Sequence[Size]) -> list[Size]:
    """A canvas for each frame: its own size if there are few sizes, else the median of its orientation."""
    if len(set(sizes)) <= MAX_TRAINING_CANVASES:
        return list(sizes)

    def median(is_portrait: bool) -> Size:
        heights, widths = zip(*(size for size in sizes if _is_portrait(size) == is_portrait), strict=True)
        return statistics.median_high(heights), statistics.median_high(widths)

    medians = {is_portrait: median(is_portrait) for is_portrait in set(map(_is_portrait, sizes))}
    return [medians[_is_portrait(size)] for size in sizes]


def distinct_canvases(sizes: Sequence[Size]) -> tuple[Size, ...]:
    """Those of `choose_canvases`, the commonest first."""
    return tuple(size for size, _ in Counter(choose_canvases(sizes)).most_common())


def letterbox(size: Size, canvases: Sequence[Size]) -> tuple[Size, Size]:
    """The canvas nearest to a frame in shape, then in area, and the part of it that the frame covers."""
    height, width = size

    def misfit(canvas: Size) -> tuple[float, float]:
        down, across = math.log(canvas[0] / height), math.log(canvas[1] / width)
        return round(abs(down - across), 2), abs(down + across)

    canvas = min(canvases, key=misfit)
    # Rounded up, so that a frame of the canvas's shape leaves no sliver of padding.
    return canvas, (min(-(-height * canvas[1] // width), canvas[0]), min(-(-width * canvas[0] // height), canvas[1]))


def parse_canvas(text: str) -> Size:
    match = re.fullmatch(r"(\d+)[xX×](\d+)", text)
    if not match or not all(0 < int(side) <= _MAX_SIDE for side in match.groups()):
        raise DataError(f"{text!r} is not a canvas. Write WIDTHxHEIGHT, like 640x512, with sides up to {_MAX_SIDE}.")
    return int(match[2]), int(match[1])


def spell_canvas(size: Size) -> str:
    return f"{size[1]}x{size[0]}"


def _is_portrait(size: Size) -> bool:
    return size[0] > size[1]
