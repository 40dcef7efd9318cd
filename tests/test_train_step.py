"""The step's own logic, with a tiny stand-in for the model so that each variant compiles quickly."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import Mesh

from modtr_jax.config import TensorFactConfig, TrainConfig
from modtr_jax.data.pipeline import Batch
from modtr_jax.detectors.layers import BatchNorm, Norms
from modtr_jax.detectors.structures import LossTerm
from modtr_jax.devices import DATA_AXIS, replicate
from modtr_jax.optimizer import make_optimizer
from modtr_jax.train_step import TrainState, make_train_step, shard_batch
from modtr_jax.weight_tree import join, part, partition
from tests.oracles import random_targets


class NormThenWeights:
    def loss(self, variables, pixels, targets, axis_name):
        norm = BatchNorm(Norms(learn=True, axis_name=axis_name))
        # Scaled by a parameter first, so that gradients pass through the batch's statistics.
        own = part(variables, "translator")
        x, updated = norm.apply(own, jnp.sin(pixels / 99 * own["params"]["scale"]), mutable="batch_stats")
        per_image = jnp.exp(x * variables["params"]["detector"]).mean((1, 2, 3)) * targets.boxes.sum((1, 2))
        return {"term": LossTerm(per_image.sum(), targets.is_object.sum(), 0.5)}, {"translator": updated["batch_stats"]}


def batch_of(counts, size=8):
    pixels = np.random.default_rng(0).integers(0, 256, (len(counts), size, size, 3), np.uint8)
    return Batch(pixels, *random_targets(counts, size, size))


def run(batch, devices, passes=1, optimizer=None):
    """The state's change under plain gradient descent at rate 1, which is minus the gradient, and the measurements."""
    norm = BatchNorm(Norms()).init(jax.random.key(0), jnp.zeros((1, 1, 1, 3)))
    trainable, frozen = partition(
        join(translator=jax.device_get(norm), detector={"params": np.float32([0.1, 0.2, 0.3])})
    )
    mesh, optimizer = Mesh(np.array(jax.devices()[:devices]), (DATA_AXIS,)), optimizer or optax.sgd(1.0)
    state = replicate(TrainState(jax.tree.map(np.array, trainable), optimizer.init(trainable["params"])), mesh)
    state, measured = make_train_step(NormThenWeights(), optimizer, mesh)(
        state, frozen, shard_batch(batch, passes, mesh)
    )
    return jax.tree.map(np.subtract, jax.device_get(state.variables), trainable), jax.device_get(measured)


def assert_close(ours, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-6), ours, expected)


def test_two_devices_give_the_loss_gradients_and_statistics_of_one():
    batch = batch_of([1, 0, 9, 30])
    change, measured = run(batch, devices=1)
    assert all(leaf.all() for leaf in jax.tree.leaves(change))
    assert measured["grad_norm"] == pytest.approx(float(optax.tree.norm(change["params"])), rel=1e-4)
    assert measured["loss"] == pytest.approx(0.5 * measured["term"])
    assert_close(run(batch, devices=2), (change, measured))


def test_accumulation_averages_the_passes():
    batch = batch_of([1, 0, 9, 30])
    halves = [run(jax.tree.map(lambda array, half=half: array[half], batch), 2) for half in (slice(2), slice(2, 4))]
    change, measured = run(batch, devices=2, passes=2)
    mean = jax.tree.map(lambda a, b: (a + b) / 2, *((each["params"], values["loss"]) for each, values in halves))
    assert_close((change["params"], measured["loss"]), mean)


def test_a_clipped_step_grows_with_the_objects_per_image_of_all_devices_and_passes():
    def length(counts, power):
        config = TrainConfig(optimizer="sgd", lr=1.0, weight_decay=0, clip_norm=0.01, object_power=power)
        change, _ = run(batch_of(counts), devices=2, passes=2, optimizer=make_optimizer(config, 10))
        return float(optax.tree.norm(change["params"]))

    unweighed = length([1, 0, 4, 30], power=0)
    assert length([1, 0, 4, 30], power=0.5) == pytest.approx(3 * unweighed, rel=1e-3)
    assert length([0, 3, 0, 0], power=0.5) == pytest.approx(unweighed, rel=1e-3)


def test_adam_without_memory_follows_the_latest_gradient_alone():
    optimizer = make_optimizer(TrainConfig(lr=1.0, final_lr_share=1, beta1=0, beta2=0), 10)
    zeros = {"translator": 0.0}
    _, state = optimizer.update({"translator": 9.0}, optimizer.init(zeros), zeros, objects=1)
    assert optimizer.update({"translator": -1.0}, state, zeros, objects=1)[0]["translator"] == pytest.approx(1)


def test_a_loss_that_is_not_finite_changes_nothing():
    batch = batch_of([1, 2])
    batch.boxes[1, 0] = np.inf
    change, measured = run(batch, devices=2)
    assert measured["skipped"]
    assert not any(leaf.any() for leaf in jax.tree.leaves(change))


def test_the_learning_rate_warms_up_and_decays_and_is_higher_for_branches():
    tensorfact = TensorFactConfig(lr_factor=3, head_lr_share=0.5)
    optimizer = make_optimizer(TrainConfig(lr=1.0, weight_decay=0, warmup_steps=4), 20, tensorfact)
    branches = {"backbone.body": {"layer2.0": 0.0}, "head.classification_head": {"cls_logits": 0.0}}
    zeros = {"translator": 0.0, "branches": branches, "detector": branches}
    state, rates = optimizer.init(zeros), []
    for _ in range(20):
        update, state = optimizer.update(optax.tree.ones_like(zeros), state, zeros, objects=1)
        rates.append(-float(update["translator"]))
        assert jax.tree.leaves(update["branches"]) == pytest.approx([-3 * rates[-1], -1.5 * rates[-1]])
        assert jax.tree.leaves(update["detector"]) == pytest.approx([-rates[-1], -0.5 * rates[-1]])
    assert (rates[0], rates[4], rates[12]) == pytest.approx((0.2, 1, 0.5), abs=1e-3)
    assert 0 < rates[-1] < 0.02
