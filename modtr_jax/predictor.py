"""The one path from frames to detections, for validation, evaluation, prediction and the server alike."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Float, Int, UInt16

from modtr_jax import hosts
from modtr_jax.data.canvases import letterbox
from modtr_jax.data.images import Size, resize, to_16_bits
from modtr_jax.data.index import Frame
from modtr_jax.data.pipeline import read_ahead
from modtr_jax.data.scaling import FrameReader
from modtr_jax.detectors import transform
from modtr_jax.detectors.detector import Detector
from modtr_jax.detectors.structures import Detections, Extent, Variables
from modtr_jax.detectors.transform import Images
from modtr_jax.devices import COMPILER_OPTIONS, DATA_AXIS, local_mesh, place
from modtr_jax.model import Model, Pixels
from modtr_jax.weight_tree import join, part

_WHOLE, _SPLIT = PartitionSpec(), PartitionSpec(DATA_AXIS)


class Found(NamedTuple):
    """One frame's detections, by falling score, with boxes in the pixels of its file."""

    boxes: Float[np.ndarray, "d 4"]
    scores: Float[np.ndarray, "d"]
    rows: Int[np.ndarray, "d"]
    """Rows of the detector's class head."""

    def select(self, names: dict[int, str], threshold: float = 0) -> "Found":
        keep = np.isin(self.rows, list(names)) & (self.scores >= threshold)
        return Found(self.boxes[keep], self.scores[keep], self.rows[keep])

    def for_head(self, own: Sequence[str], other: Sequence[str]) -> "Found":
        """With the rows that another class head has for the same names, or −1 where it has none."""
        rows = {name: row for row, name in enumerate(other) if name}
        return self._replace(rows=np.array([rows.get(name, -1) for name in own])[self.rows])

    def records(self) -> Iterator[tuple[int, float, list[float]]]:
        """Row, score and COCO's x, y, width, height, rounded for a JSON file."""
        for row, score, (x1, y1, x2, y2) in zip(
            self.rows.tolist(), self.scores.tolist(), self.boxes.tolist(), strict=True
        ):
            yield row, round(score, 6), [round(value, 3) for value in (x1, y1, x2 - x1, y2 - y1)]


class Input(NamedTuple):
    """A frame, read and drawn on its canvas."""

    pixels: UInt16[np.ndarray, "h w 3"]
    """Of one kind for every file, so that only a new size is compiled."""
    covered: Size
    """The part of the canvas, from the top left, that is not padding."""
    size: Size
    """The frame's own."""
    tag: Any = None
    """The caller's, to know the frame by."""

    @property
    def canvas(self) -> Size:
        return self.pixels.shape[:2]

    def without_padding(self, image: np.ndarray) -> np.ndarray:
        return image[: self.covered[0], : self.covered[1]]


class Prediction(NamedTuple):
    input: Input
    found: Found
    translation: Float[np.ndarray, "h w 3"] | None
    """What the detector was shown, if that was asked for."""


class Predictor:
    """A frame's result is that of the frame alone on its canvas, whatever else is in its batch."""

    def __init__(
        self,
        model: Model,
        variables: Variables,
        reader: FrameReader,
        canvases: Sequence[Size] = (),
        batch_size: int | None = None,
    ) -> None:
        """Without `canvases`, each frame is its own. `batch_size` is for each device."""
        self.model, self.reader, self.canvases, self._mesh = model, reader, tuple(canvases), local_mesh()
        self.classes, self.variables = model.detector.classes, on_devices(variables)
        # One image already keeps a CPU's cores busy.
        self.batch_size = self._mesh.size * (batch_size or (1 if jax.default_backend() == "cpu" else 8))

    def read(self, frame: Frame, tag: Any = None) -> Input:
        pixels = to_16_bits(self.reader.read(frame))
        canvas, covered = letterbox(pixels.shape[:2], self.canvases or [pixels.shape[:2]])
        read = Input(np.zeros((*canvas, 3), np.uint16), covered, frame.header.size, tag)
        read.without_padding(read.pixels)[:] = resize(pixels, covered)
        return read

    def stream(self, inputs: Iterable[Input], with_translations: bool = False) -> Iterator[Prediction]:
        """Each input's result, in order. Neighbours on one canvas share a batch."""
        pending: Iterable[Prediction] = ()
        for _, on_one_canvas in itertools.groupby(inputs, lambda each: each.canvas):
            size = self._mesh.size
            while batch := list(itertools.islice(on_one_canvas, self.batch_size)):
                # A lone frame need not pay for a whole batch. After one, padding spares a second compilation.
                size = self.batch_size if len(batch) > size else size
                started = self._start(batch, size, with_translations)
                yield from pending  # fetched one batch late, so that an accelerator never waits for the host
                pending = started
        yield from pending

    def detect_all(self, frames: Sequence[Frame], advance: Callable[[], None] = lambda: None) -> list[Found]:
        """Each frame's detections, in order. The hosts share out the frames, and each gets all the results."""
        share = sorted(range(hosts.index(), len(frames), hosts.count()), key=lambda i: self.reader.size(frames[i]))
        own = {}
        for prediction in self.stream(read_ahead(lambda i: self.read(frames[i], tag=i), share)):
            own[prediction.input.tag] = prediction.found
            advance()
        by_position = {position: found for of_host in hosts.gather(own) for position, found in of_host.items()}
        return [by_position[position] for position in range(len(frames))]

    def translate(self, frame: Frame) -> Float[np.ndarray, "h w 3"]:
        """What the detector is shown."""
        read = self.read(frame)
        return read.without_padding(np.asarray(self._prepare([read], self._mesh.size)[0])[0])

    def warm(self) -> None:
        """Compiles for every declared canvas, for a lone frame and for a batch."""
        for size, count in itertools.product(self.canvases, {self._mesh.size, self.batch_size}):
            list(self.stream([Input(np.zeros((*size, 3), np.uint16), size, size)] * count))

    @property
    def merges(self) -> bool:
        """Whether the detector runs with kernels that are computed from `variables`, and take memory of their own."""
        return self.model.tensorfact.is_on

    def drop_merged(self) -> None:
        """Frees those kernels until the next batch."""
        vars(self).pop("_detector_variables", None)

    @cached_property
    def _detector_variables(self) -> Variables:
        return on_devices(self.model.detector_variables(self.variables))

    def _prepare(self, batch: Sequence[Input], size: int) -> tuple[Images, Images, Extent]:
        pixels = np.stack([each.pixels for each in batch] + [batch[0].pixels] * (size - len(batch)))
        translator = join(translator=part(self.variables, "translator"))
        return _prepare(self.model, self._mesh, translator, place(pixels, self._mesh, _SPLIT))

    def _start(self, batch: Sequence[Input], size: int, with_translations: bool) -> Iterator[Prediction]:
        images, canvas, extent = self._prepare(batch, size)
        found = _detect(self.model.detector, self._mesh, self._detector_variables, canvas, extent)
        return _unbatch(batch, found, images if with_translations else None)


def on_devices(variables: Variables) -> Variables:
    """On each of this host's devices. Arrays that are there already are shared, not copied."""
    return jax.block_until_ready(jax.device_put(variables, NamedSharding(local_mesh(), _WHOLE)))


# Two programs, not one: the detector's is then compiled once per canvas, for all frame sizes and translators.
@partial(jax.jit, static_argnums=(0, 1), compiler_options=COMPILER_OPTIONS)
def _prepare(model: Model, mesh: Mesh, variables: Variables, pixels: Pixels) -> tuple[Images, Images, Extent]:
    def prepare(variables: Variables, pixels: Pixels) -> tuple[Images, Images, Extent]:
        images = model.translate(variables, pixels)
        return images, *model.detector.to_canvas(images)

    shard = jax.shard_map(mesh=mesh, in_specs=(_WHOLE, _SPLIT), out_specs=(_SPLIT, _SPLIT, _WHOLE), check_vma=False)
    return shard(prepare)(variables, pixels)


@partial(jax.jit, static_argnums=(0, 1), compiler_options=COMPILER_OPTIONS)
def _detect(detector: Detector, mesh: Mesh, variables: Variables, canvas: Images, extent: Extent) -> Detections:
    shard = jax.shard_map(mesh=mesh, in_specs=(_WHOLE, _SPLIT, _WHOLE), out_specs=_SPLIT, check_vma=False)
    return shard(detector.detect_on_canvas)(variables, canvas, extent)


def _unbatch(batch: Sequence[Input], found: Detections, images: Images | None) -> Iterator[Prediction]:
    found, translations = jax.device_get((found, images))
    for i, each in enumerate(batch):
        boxes, scores, rows = (np.asarray(values[i][found.is_valid[i]]) for values in found[:3])
        boxes = (boxes * (transform.extent(each.canvas) / transform.extent(each.covered))).clip(0, 1)
        # A box that lay wholly in the padding has no area left.
        is_seen = (boxes[:, :2] < 1).all(1) | (each.covered == each.canvas)
        in_frame = Found(boxes[is_seen] * transform.extent(each.size), scores[is_seen], rows[is_seen])
        yield Prediction(each, in_frame, None if translations is None else each.without_padding(translations[i]))
