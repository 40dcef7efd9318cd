"""Video files, through PyAV, one frame at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Self

import av
import numpy as np
from PIL import Image

from modtr_jax.data import DataError
from modtr_jax.data.in_memory import as_frame
from modtr_jax.data.index import Frame

VIDEO_SUFFIXES = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ts", ".webm", ".wmv")

# Only containers of frames: FFmpeg would also follow a playlist, whatever its suffix, to other files and hosts.
_FORMATS = "asf,avi,matroska,mov,mpeg,mpegts,mpegvideo"
_TICK = Fraction(1, 90_000)
_USUAL_RATE = Fraction(25)


class VideoReader:
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._naming_faults():
            self._container = av.open(f"file:{path}", options={"format_whitelist": _FORMATS})
        stream = self._container.streams.best("video")
        if not isinstance(stream, av.VideoStream):
            self._container.close()
            raise DataError(f"{path} has no video in it.")
        self._stream = stream
        rate = stream.average_rate or stream.guessed_rate or _USUAL_RATE
        self.rate = Fraction(rate.numerator, rate.denominator)
        self.count = stream.frames or round(self._stated_seconds() * self.rate)
        """As the file states it, or 0."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._container.close()

    def __iter__(self) -> Iterator[tuple[float, Frame]]:
        """Each frame's time in seconds, and the frame, upright and at its own bit depth. Its id is its number."""
        start, end = None, 0.0
        with self._naming_faults():
            for number, decoded in enumerate(self._decode()):
                time = float(number / self.rate) if decoded.time is None else decoded.time
                start = time if start is None else start
                end = max(end, time + (float(decoded.duration * (decoded.time_base or 0)) or float(1 / self.rate)))
                yield time - start, replace(as_frame(_pixels(decoded), str(self._path)), id=number)
        # Most containers end without a word where they were cut.
        if start is None or end < self._stated_seconds() - max(0.5, 2 / float(self.rate)):
            raise DataError(f"{self._path} is truncated: it ends after {end:.1f} of {self._stated_seconds():.1f} s.")

    def _decode(self) -> Iterator[av.VideoFrame]:
        """Goes on past damage. A camera's stream may start between key frames, and that is no damage."""
        has_started, damaged = False, 0
        for packet in self._container.demux(self._stream):
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                damaged += has_started
                continue
            has_started |= bool(frames)
            yield from frames
        if damaged:
            raise DataError(f"{self._path} is damaged: {damaged} of its frames were skipped, and have no number.")

    def _stated_seconds(self) -> float:
        stream, container = self._stream, self._container
        if container.format.name == "avi":  # whose duration FFmpeg scales to the size of the file
            return float(stream.frames * (stream.time_base or 0))
        if stream.duration and stream.time_base:
            return float(stream.duration * stream.time_base)
        return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0

    @contextmanager
    def _naming_faults(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            raise DataError(f"{self._path} is damaged, or is not a video: {error.strerror}.") from error


def _pixels(frame: av.VideoFrame) -> np.ndarray:
    """Raw sensor counts come as deep grey, and are kept. Colour of any depth is a picture for display."""
    bits = frame.format.components[0].bits
    if len(frame.format.components) > 1 or frame.format.has_palette:
        pixels = frame.to_ndarray(format="rgb24")
    elif 8 < bits <= 16:
        pixels = np.right_shift(frame.to_ndarray(format="gray16le"), 16 - bits)
    else:
        pixels = frame.to_ndarray(format="gray")
    return np.rot90(pixels, round(frame.rotation / 90))


class VideoWriter:
    """H.264 in MP4, which browsers and players open. The first picture sets the size."""

    def __init__(self, path: Path, rate: Fraction) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._container = av.open(f"file:{path}", "w")
        self._stream = self._container.add_stream("libx264", rate, {"preset": "veryfast", "crf": "20"})
        self._stream.codec_context.time_base = _TICK
        self._last_tick = -1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._last_tick >= 0:
            self._container.mux(self._stream.encode())
        self._container.close()

    def write(self, picture: Image.Image, seconds: float) -> None:
        if self._last_tick < 0:
            codec = self._stream.codec_context
            codec.width, codec.height = (side + side % 2 for side in picture.size)
        frame = av.VideoFrame.from_image(picture)
        self._last_tick = max(round(seconds / _TICK), self._last_tick + 1)
        frame.pts, frame.time_base = self._last_tick, _TICK
        self._container.mux(self._stream.encode(frame))
