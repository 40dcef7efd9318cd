"""A method's computation: a function on the input, a function on the detector's weights, then the detector."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, UInt

from modtr_jax.branch_gradients import ThinBranches
from modtr_jax.complementarity import Complementarity
from modtr_jax.config import TensorFactConfig
from modtr_jax.detectors.class_head import Params
from modtr_jax.detectors.detector import Detector
from modtr_jax.detectors.layers import Norms
from modtr_jax.detectors.structures import LossOptions, LossTerm, Targets, Variables
from modtr_jax.detectors.transform import Images
from modtr_jax.equalisation import Equaliser
from modtr_jax.tensorfact import with_branches, with_factors
from modtr_jax.translator import Translator
from modtr_jax.weight_tree import part

Pixels = UInt[Array, "n h w channels"]


@dataclass(frozen=True)
class Model:
    detector: Detector
    translator: Translator | Equaliser | None = None
    silenced_rows: tuple[int, ...] = ()
    """Rows of the class head whose place a new row has taken."""
    learns_detector_norms: bool = False
    precision: str = "float32"
    """That of the activations in training."""
    tensorfact: TensorFactConfig = TensorFactConfig()
    loss_options: LossOptions = LossOptions()
    detects_singly: bool = False
    """In training, a wholly frozen detector takes one image at a time, and keeps little more than its ReLUs' masks."""

    def translate(self, variables: Variables, pixels: Pixels) -> Images:
        """What the detector is shown."""
        images = to_images(pixels)
        return self.translator.apply(part(variables, "translator"), images, Norms())[0] if self.translator else images

    def detector_variables(self, variables: Variables) -> Variables:
        """The weights that the detector runs with: dense kernels, with any branches and new rows merged in."""
        return self._merged(variables, _base_params(variables), variables["params"].get("branches", {}))

    def _merged(self, variables: Variables, base: Params, branches: Params) -> Variables:
        params, parts = with_branches(base, branches), variables["params"]
        if "new_rows" in parts:
            params = self.detector.architecture.class_head.extend(params, parts["new_rows"], self.silenced_rows)
        return {**part(variables, "detector"), "params": params}

    def loss(
        self, variables: Variables, pixels: Pixels, targets: Targets, axis_name: str | None
    ) -> tuple[dict[str, LossTerm], Variables]:
        """The loss terms, and the norm statistics that this batch changed."""
        images, changed = to_images(pixels), {}
        if self.translator:
            norms = Norms(learn=True, axis_name=axis_name)
            own = part(variables, "translator")
            images, changed["translator"] = self.translator.apply(own, images, norms, self.precision)
        norms = replace(self.detector.norms, learn=self.learns_detector_norms, axis_name=axis_name)
        detector = replace(self.detector, norms=norms)
        base, branches = _base_params(variables), variables["params"].get("branches", {})
        thin = ThinBranches(base, branches, excluded=detector.architecture.class_head.patterns)
        term = Complementarity(self.tensorfact, base, branches)
        merged = self._merged(variables, base, thin.for_merging)
        loss = partial(detector.loss, merged, dtype=self.precision, options=self.loss_options)
        with thin.watching(), term.watching():
            is_mapped = self.detects_singly and len(images) > 1
            terms, statistics = (_summed_over_images(loss, images, targets), {}) if is_mapped else loss(images, targets)
        terms |= term.result(targets.is_image)
        if norms.learn:
            changed["detector"] = statistics
        return terms, {name: tree for name, tree in changed.items() if tree}


def _summed_over_images(loss: Callable[..., Any], images: Images, targets: Targets) -> dict[str, LossTerm]:
    terms = lax.map(lambda image: loss(*image)[0], jax.tree.map(lambda array: array[:, None], (images, targets)))
    return {name: LossTerm(term.total.sum(), term.normaliser.sum(), term.weight[0]) for name, term in terms.items()}


def _base_params(variables: Variables) -> Params:
    return with_factors(variables["params"]["detector"], variables["params"].get("factors", {}))


def to_images(pixels: Pixels) -> Images:
    return jnp.broadcast_to(pixels.astype(jnp.float32) / jnp.iinfo(pixels.dtype).max, (*pixels.shape[:3], 3))
