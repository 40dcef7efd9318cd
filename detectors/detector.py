"""A detector as a whole: its transform, network, loss and decoding."""

import hashlib
from dataclasses import dataclass
from functools import cached_property, partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict
from jax.typing import DTypeLike

from modtr_jax.detectors import transform
from modtr_jax.detectors.architectures import Architecture, find_architecture
from modtr_jax.detectors.class_head import Params
from modtr_jax.detectors.layers import Norms
from modtr_jax.detectors.structures import Detections, Extent, LossOptions, LossTerm, Targets, Variables
from modtr_jax.detectors.transform import Images

_SMALLEST_CANVAS = np.zeros((1, 32, 32, 3), np.float32)


@dataclass(frozen=True)
class Detector:
    """All of a detector but its weights. It is hashable, so it can be a static argument of `jit`."""

    name: str
    classes: tuple[str, ...]
    """A name for each row of the class head; empty for a row that is not in use."""
    norms: Norms = Norms()
    min_size: int = 800
    max_size: int = 1333

    @classmethod
    def standard(cls, name: str, classes: tuple[str, ...], norm_eps: float | None = None) -> "Detector":
        """With its architecture's own sizes and, unless one is given, epsilon."""
        architecture = find_architecture(name)
        norms = Norms(eps=architecture.norm_eps if norm_eps is None else norm_eps)
        return cls(name, classes, norms, architecture.convention.min_size, architecture.convention.max_size)

    @property
    def architecture(self) -> Architecture:
        return find_architecture(self.name)

    @property
    def network(self) -> nn.Module:
        return self.architecture.network(len(self.classes), self.norms)

    def init(self, key: jax.Array) -> Variables:
        """Random weights."""
        return jax.device_get(jax.jit(self.network.init)(key, _SMALLEST_CANVAS))

    def init_class_head(self, key: jax.Array) -> Params:
        """Random parameters for the layers that have a row for each class."""
        select = self.architecture.class_head.select
        return jax.device_get(jax.jit(lambda key: select(self.network.init(key, _SMALLEST_CANVAS)["params"]))(key))

    def to_canvas(self, images: Images) -> tuple[Images, Extent]:
        """The network's input, and the part of it that the images cover."""
        size = transform.resized(transform.size_of(images), self.min_size, self.max_size)
        canvas = transform.to_canvas(images, size, self.architecture.convention)
        return canvas, jnp.asarray(transform.extent(size))

    def loss(
        self,
        variables: Variables,
        images: Images,
        targets: Targets,
        dtype: DTypeLike = "float32",
        options: LossOptions = LossOptions(),
    ) -> tuple[dict[str, LossTerm], Variables]:
        """The loss terms, for target boxes in the pixels of `images`, and the norm statistics after this batch.

        `dtype` is that of the network's activations. Its raw outputs are float32.
        """
        canvas, extent = self.to_canvas(images)
        targets = targets._replace(boxes=targets.boxes * (extent / transform.extent(transform.size_of(images))))
        more = (extent, targets, options.proposals) if self.architecture.has_proposals else ()
        outputs, updated = self.network.apply(variables, canvas.astype(dtype), *more, mutable="batch_stats")
        return self.architecture.loss(outputs, targets, extent, options), updated["batch_stats"]

    def detect_on_canvas(self, variables: Variables, canvas: Images, extent: Extent) -> Detections:
        """Detections with boxes relative to the image, so that one compilation serves all sizes on a canvas."""
        more = (extent,) if self.architecture.has_proposals else ()
        found = self.architecture.decode(self.network.apply(variables, canvas, *more), extent)
        return found._replace(boxes=found.boxes / extent)

    @partial(jax.jit, static_argnums=0)
    def detect(self, variables: Variables, images: Images) -> Detections:
        """Detections in the pixels of `images`."""
        found = self.detect_on_canvas(variables, *self.to_canvas(images))
        return found._replace(boxes=found.boxes * transform.extent(transform.size_of(images)))


@dataclass(frozen=True, eq=False)
class Pretrained:
    """A detector with its weights."""

    detector: Detector
    variables: Variables

    def __call__(self, images: Images | np.ndarray) -> Detections:
        return self.detector.detect(self._on_device, jnp.asarray(images))

    @cached_property
    def _on_device(self) -> Variables:
        return jax.device_put(self.variables)

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the weights themselves, the same whichever kind of file held them."""
        digest = hashlib.sha256(f"{self.detector.name} {float(self.detector.norms.eps)!r}".encode())
        for name, array in sorted(flatten_dict(self.variables, sep="/").items()):
            digest.update(name.encode())
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()
