"""`modtr predict`: detections, and annotated pictures and videos, for files and folders."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from PIL import Image

from modtr_jax import UsageError
from modtr_jax.data import DataError
from modtr_jax.data.files import IMAGE_SUFFIXES, walk
from modtr_jax.data.in_memory import as_frame
from modtr_jax.data.pipeline import read_ahead
from modtr_jax.data.video import VIDEO_SUFFIXES, VideoReader, VideoWriter
from modtr_jax.deployed import Deployed
from modtr_jax.drawing import picture
from modtr_jax.examples import labelled
from modtr_jax.predictor import Input, Prediction
from modtr_jax.terminal import note, progress

_VIEWS = ("boxes", "translation")
_OWN_OUTPUTS = tuple(f".{view}{suffix}" for view in _VIEWS for suffix in (".jpg", ".mp4"))


def predict(
    inputs: Sequence[Path], out: Path, load: Callable[[], Deployed], threshold: float | None, with_translation: bool
) -> None:
    """Unusable files are reported after the others are done. `load` is called once the inputs are known to be there."""
    if (out / "metrics.json").exists():
        raise UsageError(f"{out} holds scores whose detections.json would be overwritten. Choose another --out.")
    paths, model = _files(inputs), load()
    videos = [path for path in paths if path.suffix.lower() in VIDEO_SUFFIXES]
    images = [path for path in paths if path.suffix.lower() not in VIDEO_SUFFIXES]
    base = Path(os.path.commonpath([os.path.abspath(path.parent) for path in paths]))  # noqa: PTH100
    lowest = model.threshold.unless(threshold)
    with _json_list(out / "detections.json") as append:
        job = _Job(model, lowest, with_translation, base, out, append)
        if images:
            job.predict_images(images)
        for video in videos:
            job.predict_video(video)
    note(f"Wrote {job.detections} detections, scoring {lowest:.3g} or more, in {job.frames} frames to {out}")
    if job.faults:
        raise DataError("\n".join([f"{len(job.faults)} of the files were left out, wholly or in part:", *job.faults]))


@dataclass
class _Job:
    model: Deployed
    threshold: float
    with_translation: bool
    base: Path
    out: Path
    append: Callable[[dict[str, Any]], None]
    frames: int = 0
    detections: int = 0
    faults: list[str] = field(default_factory=list)

    def predict_images(self, paths: Sequence[Path]) -> None:
        def read(path: Path) -> Input | DataError:
            try:
                return self.model.predictor.read(as_frame(path, str(path)), tag=path)
            except DataError as fault:
                return fault

        with progress("Predicting", len(paths), "images") as advance:
            for prediction in self._predictions(read_ahead(read, paths)):
                path = prediction.input.tag
                for view, drawn in self._report(prediction, file=_printable(path)).items():
                    drawn.save(self._target(path, view, ".jpg"), quality=90)
                advance()

    def predict_video(self, path: Path) -> None:
        try:
            video = VideoReader(path)
        except DataError as fault:
            self.faults.append(str(fault))
            return

        def read() -> Iterator[Input | DataError]:
            try:
                for seconds, frame in video:
                    yield self.model.predictor.read(frame, tag=(frame.id, seconds))
            except DataError as fault:
                yield fault

        with video, ExitStack() as files, progress(path.name, video.count, "frames") as advance:
            writers: dict[str, VideoWriter] = {}
            for prediction in self._predictions(read()):
                number, seconds = prediction.input.tag
                for view, drawn in self._report(prediction, file=_printable(path), frame=number).items():
                    if view not in writers:
                        writers[view] = files.enter_context(VideoWriter(self._target(path, view, ".mp4"), video.rate))
                    writers[view].write(drawn, seconds)
                advance()

    def _predictions(self, inputs: Iterator[Input | DataError]) -> Iterator[Prediction]:
        def usable() -> Iterator[Input]:
            for each in inputs:
                if isinstance(each, DataError):
                    self.faults.append(str(each))
                else:
                    yield each

        return self.model.predictor.stream(usable(), self.with_translation)

    def _report(self, prediction: Prediction, **origin: object) -> dict[str, Image.Image]:
        """Writes a frame's detections, and draws them on each of its views."""
        read, names = prediction.input, self.model.names
        detections = self.model.detections(prediction.found, self.threshold)
        for detection in detections:
            self.append({**origin, **detection})
        self.frames += 1
        self.detections += len(detections)
        boxes = labelled(prediction.found.select(names, self.threshold), read.size, names)
        views = zip(_VIEWS, (read.without_padding(read.pixels), prediction.translation), strict=True)
        return {view: picture(pixels, boxes) for view, pixels in views if pixels is not None}

    def _target(self, path: Path, view: str, suffix: str) -> Path:
        target = self.out / f"{os.path.relpath(path, self.base)}.{view}{suffix}"
        target.parent.mkdir(parents=True, exist_ok=True)
        return target


@contextmanager
def _json_list(path: Path) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Writes entries as they come. An interrupted list is still closed, and is left as `NAME.partial.json`."""
    partial, separator = path.with_suffix(".partial.json"), b"\n"
    path.parent.mkdir(parents=True, exist_ok=True)

    def append(entry: dict[str, Any]) -> None:
        nonlocal separator
        file.write(separator + msgspec.json.encode(entry))
        separator = b",\n"

    with partial.open("wb") as file:
        file.write(b"[")
        try:
            yield append
        finally:
            file.write(b"\n]\n")
    partial.replace(path)


def _printable(path: Path) -> str:
    """JSON cannot hold a name that is not UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _files(inputs: Sequence[Path]) -> list[Path]:
    paths, suffixes = [], (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)
    for path in inputs:
        if not path.exists():
            raise UsageError(f"There is no file or folder {path}.")
        found = walk(path, suffixes) if path.is_dir() else [path]
        paths += [file for file in found if file == path or not file.name.endswith(_OWN_OUTPUTS)]
    if not paths:
        raise UsageError(f"No images or videos were found. Give such files, or folders with {', '.join(suffixes)}.")
    return list(dict.fromkeys(paths))
