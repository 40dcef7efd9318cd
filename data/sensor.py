"""What a run remembers of the frames that it was trained on, for use without them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from modtr_jax.data.canvases import distinct_canvases
from modtr_jax.data.images import Depth, Size
from modtr_jax.data.index import Frame
from modtr_jax.data.scaling import FrameReader


@dataclass(frozen=True)
class Sensor:
    canvases: tuple[Size, ...]
    """The sizes at which the model saw its frames, the commonest first."""
    depth: Depth
    channels: int

    @classmethod
    def of(cls, frames: Sequence[Frame], reader: FrameReader) -> "Sensor":
        ((depth, _),) = Counter(frame.header.depth for frame in frames).most_common(1)
        channels = max(frame.header.channels for frame in frames)
        return cls(distinct_canvases([reader.size(frame) for frame in frames]), depth, channels)
