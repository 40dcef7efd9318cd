"""Grain pipelines from an index to padded NumPy batches."""

import functools
import math
import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import grain
import numpy as np
from jaxtyping import Bool, Float, Int, UInt

from modtr_jax.data.augment import Boxes, Sample, compose
from modtr_jax.data.canvases import choose_canvases
from modtr_jax.data.classes import DROPPED, IGNORED, ClassMap
from modtr_jax.data.config import Augmentation
from modtr_jax.data.images import to_16_bits
from modtr_jax.data.index import Index
from modtr_jax.data.scaling import FrameReader

# Decoding and resizing release the GIL, so threads do the work of processes without copying batches.
_THREADS = min(os.cpu_count() or 1, 16)
_READ_AHEAD = 2 * _THREADS

Key = TypeVar("Key")
Value = TypeVar("Value")


class Batch(NamedTuple):
    images: UInt[np.ndarray, "n h w channels"]
    """One or three channels of 8 or 16 bits, whose full range stands for [0, 1]."""
    boxes: Float[np.ndarray, "n m 4"]
    labels: Int[np.ndarray, "n m"]
    is_object: Bool[np.ndarray, "n m"]
    is_ignored: Bool[np.ndarray, "n m"]
    is_image: Bool[np.ndarray, "n"]
    seeds: UInt[np.ndarray, "n"]
    """For whatever a model draws at random for each image."""


class TrainingBatches:
    """An endless, reshuffled stream in which a batch depends only on the seed and its step.

    Of several sets, each is drawn from equally often.
    """

    def __init__(
        self,
        indices: Sequence[Index],
        classes: ClassMap,
        reader: FrameReader,
        *,
        batch_size: int,
        augment: Augmentation,
        seed: int,
        cache_bytes: float = 0,
        slots: Sequence[int] | None = None,
    ) -> None:
        """`slots` are the places in each batch that this host reads; the default is all."""
        self._slots = range(batch_size) if slots is None else slots
        self._frames = frames = [frame for index in indices for frame in index.frames]
        self._sets = [number for number, index in enumerate(indices) for _ in index.frames]
        self.steps_per_epoch = len(frames) / batch_size
        self._rows = [classes.rows(index) for index in indices]
        self._reader, self._augment, self._seed = reader, augment, seed
        self._channels = max(frame.header.channels for frame in frames)
        self._dtype = np.result_type(*{reader.dtype(frame) for frame in frames})
        most_boxes = max(len(frame.boxes) for frame in frames) * (4 if augment.mosaic else 1)
        self._capacity = 8 * max(math.ceil(most_boxes / 8), 1)
        self._canvases = choose_canvases([reader.size(frame) for frame in frames])

        pixels = sum(math.prod(reader.size(frame)) * frame.header.channels for frame in frames)
        fits = pixels * self._dtype.itemsize <= cache_bytes
        self._sample = functools.cache(self._read_sample) if fits else self._read_sample

        # A batch has one canvas, so the sets are mixed within each canvas, and then the canvases' batches.
        by_canvas = defaultdict(list)
        for (canvas, number), group in _positions_by(list(zip(self._canvases, self._sets, strict=True))).items():
            share = len(group) / len(indices[number].frames)
            by_canvas[canvas].append((grain.MapDataset.source(group).shuffle(seed).repeat(), share))
        batches = [(_mix(sets).batch(batch_size), sum(share for _, share in sets)) for sets in by_canvas.values()]
        self._batches = _mix(batches).map_with_index(self._assemble)

    def between(self, start: int, stop: int) -> Iterable[Batch]:
        """The batches for steps `start` to `stop`, read ahead in threads."""
        batches = grain.MapDataset.range(start, stop).map(self._batches.__getitem__)
        return batches.to_iter_dataset(grain.ReadOptions(num_threads=_THREADS, prefetch_buffer_size=_READ_AHEAD))

    def _assemble(self, step: int, positions: Sequence[int]) -> Batch:
        count, shape = len(self._slots), (len(self._slots), self._capacity)
        batch = Batch(
            images=np.zeros((count, *self._canvases[positions[0]], self._channels), self._dtype),
            boxes=np.zeros((*shape, 4), np.float32),
            labels=np.zeros(shape, np.int32),
            is_object=np.zeros(shape, bool),
            is_ignored=np.zeros(shape, bool),
            is_image=np.ones(count, bool),
            seeds=np.zeros(count, np.uint32),
        )
        for row, slot in enumerate(self._slots):
            rng = np.random.default_rng([self._seed, step, slot])
            others = rng.integers(len(self._frames), size=3) if rng.random() < self._augment.mosaic else ()
            samples = [self._sample(int(i)) for i in (positions[slot], *others)]
            corners, labels, is_ignored = compose(batch.images[row], samples, self._augment, rng)
            used = row, slice(len(corners))
            batch.boxes[used], batch.labels[used] = corners, labels
            batch.is_object[used], batch.is_ignored[used] = ~is_ignored, is_ignored
            batch.seeds[row] = rng.integers(2**32)
        return batch

    def _read_sample(self, position: int) -> Sample:
        frame = self._frames[position]
        pixels = self._reader.read(frame)
        if pixels.dtype != self._dtype:
            pixels = to_16_bits(pixels)
        rows = self._rows[self._sets[position]][frame.labels]
        boxes = frame.relative_boxes, np.maximum(rows, 0), frame.is_ignored | (rows == IGNORED)
        return Sample(pixels, Boxes(*(part[rows != DROPPED] for part in boxes)))


def _mix(streams: Sequence[tuple[grain.MapDataset, float]]) -> grain.MapDataset:
    """Takes from each stream in proportion to its weight, by turns."""
    if len(streams) == 1:
        return streams[0][0]
    return grain.MapDataset.mix([stream for stream, _ in streams], [weight for _, weight in streams])


def read_ahead(read: Callable[[Key], Value], keys: Iterable[Key]) -> Iterator[Value]:
    """`map` in threads that keep a few items ahead, for a stream of any length."""
    with ThreadPoolExecutor(_THREADS) as pool:
        started: deque[Future[Value]] = deque()
        for key in keys:
            started.append(pool.submit(read, key))
            if len(started) > _READ_AHEAD:
                yield started.popleft().result()
        yield from (each.result() for each in started)


def _positions_by(keys: Sequence[Key]) -> dict[Key, list[int]]:
    groups = defaultdict(list)
    for position, key in enumerate(keys):
        groups[key].append(position)
    return groups
