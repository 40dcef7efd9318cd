"""The shortcuts that training takes give the gradients of the plain computation."""

from dataclasses import replace

import flax.linen as nn
import jax
import numpy as np
import pytest

from modtr_jax import tensorfact
from modtr_jax.branch_gradients import ThinBranches
from modtr_jax.config import TensorFactConfig
from modtr_jax.detectors.detector import Detector
from modtr_jax.detectors.layers import Conv
from modtr_jax.detectors.structures import Targets
from modtr_jax.model import Model
from modtr_jax.weight_tree import join, select_kernels
from tests import oracles, sets
from tests.oracles import relative_error


class Mixed(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = Conv(6, 1, 2, use_bias=True, name="strided")(nn.tanh(Conv(5, 3, name="wide")(x)))
        shared = nn.Dense(6, name="shared")
        return nn.Dense(3, name="last")(shared(nn.tanh(shared(x))))


def assert_same_gradients(ours, plain, at):
    for mine, expected in zip(*(jax.tree.leaves(jax.jit(jax.grad(each))(at)) for each in (ours, plain)), strict=True):
        assert relative_error(mine, expected) < 1e-5


@pytest.mark.parametrize("excluded", [(), ("last.kernel",)])
def test_thin_branches_get_the_gradients_of_their_merged_kernels(excluded):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, 7, 6, 3), np.float32)
    base = jax.device_get(Mixed().init(jax.random.key(0), x)["params"])
    starts = tensorfact.Plan(TensorFactConfig(delta_alpha=0.3, rank=2), select_kernels(base, ["*"])).branches(0)
    branches = jax.tree.map(lambda leaf: rng.standard_normal(leaf.shape, np.float32), starts)

    def plain(branches):
        return (Mixed().apply({"params": tensorfact.with_branches(base, branches)}, x) ** 2).sum()

    def thin(branches):
        shortcut = ThinBranches(base, branches, excluded)
        with shortcut.watching():
            return plain(shortcut.for_merging)

    assert_same_gradients(thin, plain, branches)


class Gain:
    def apply(self, variables, images, norms, dtype):
        return images * variables["params"], {}


def test_one_image_at_a_time_gives_the_gradient_of_the_whole_batch(tiny_models):
    detector = Detector.standard("tiny", sets.CLASSES)
    pixels, weights = (oracles.photographs(64, 96, 3) * 256).astype(np.uint8), detector.init(jax.random.key(0))
    targets = oracles.random_targets([9, 0, 2], 64, 96, capacity=12)
    targets = Targets(*map(jax.numpy.asarray, targets._replace(labels=targets.labels % 3)))

    def loss(model):
        def of(gains):
            terms, _ = model.loss(join(translator={"params": gains}, detector=weights), pixels, targets, None)
            return sum(term.weight * term.share() for term in terms.values())

        return of

    model = Model(detector, Gain())
    assert_same_gradients(loss(replace(model, detects_singly=True)), loss(model), np.ones(pixels.shape, np.float32))
