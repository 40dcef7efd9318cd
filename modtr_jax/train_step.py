"""The one train step of every method."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Float

from modtr_jax import hosts
from modtr_jax.config import TrainConfig
from modtr_jax.data.pipeline import Batch
from modtr_jax.detectors.structures import Targets, Variables
from modtr_jax.devices import COMPILER_OPTIONS, DATA_AXIS, place
from modtr_jax.model import Model
from modtr_jax.weight_tree import merge

Measurements = dict[str, Float[Array, ""]]

# A step's batch is passes × images × …, and the images are split over the devices.
_BATCH_SPEC = PartitionSpec(None, DATA_AXIS)


class TrainState(NamedTuple):
    variables: Variables
    """The trainable part of the weight tree."""
    optimizer: optax.OptState
    average: Variables | None = None
    """The moving average of `variables`, if one is kept."""

    @property
    def result(self) -> Variables:
        """What is validated and used."""
        return self.average or self.variables


def host_slots(config: TrainConfig) -> list[int]:
    """The places in an update's images that go to this host's devices."""
    by_host = np.arange(config.accumulate * config.batch_size).reshape(config.accumulate, hosts.count(), -1)
    return by_host[:, hosts.index()].ravel().tolist()


def shard_batch(batch: Batch, passes: int, mesh: Mesh) -> Batch:
    """`batch` holds the images of `host_slots`."""
    by_pass = jax.tree.map(lambda array: array.reshape(passes, -1, *array.shape[1:]), batch)
    return place(by_pass, mesh, _BATCH_SPEC)


def make_train_step(
    model: Model, optimizer: optax.GradientTransformationExtraArgs, mesh: Mesh, config: TrainConfig = TrainConfig()
) -> Callable[[TrainState, Variables, Batch], tuple[TrainState, Measurements]]:
    """A jitted `(state, frozen, batch) -> (state, measurements)` that reuses the state's memory."""

    def loss_share(params: Any, statistics: Any, frozen: Variables, batch: Batch) -> tuple[Array, tuple[Any, Any]]:
        """This device's part of one pass's loss. The parts add up to the loss, and so do their gradients."""
        variables = merge(frozen, {"params": params, "batch_stats": statistics})
        images, *annotations = map(jnp.asarray, batch)
        terms, statistics = model.loss(variables, images, Targets(*annotations), DATA_AXIS)
        shares = {name: term.share(DATA_AXIS) for name, term in terms.items()}
        loss = config.loss_scale * sum(terms[name].weight * share for name, share in shares.items())
        return jnp.asarray(loss), (statistics, {"loss": loss, **shares})

    def step(state: TrainState, frozen: Variables, batch: Batch) -> tuple[TrainState, Measurements]:
        params, passes = state.variables["params"], len(batch.images)

        def add_pass(carry: tuple[Any, Any], one_pass: Batch) -> tuple[tuple[Any, Any], Measurements]:
            total, statistics = carry
            grads, (statistics, losses) = jax.grad(loss_share, has_aux=True)(params, statistics, frozen, one_pass)
            return (optax.tree.add(total, grads), statistics), losses

        start = optax.tree.zeros_like(params), state.variables.get("batch_stats", {})
        (grads, statistics), losses = lax.scan(add_pass, start, batch)
        grads, losses = optax.tree.scale(1 / passes, lax.psum((grads, jax.tree.map(jnp.sum, losses)), DATA_AXIS))

        objects = lax.pmean(batch.is_object.sum(-1).mean(), DATA_AXIS)
        updates, optimizer_state = optimizer.update(grads, state.optimizer, params, objects=objects)
        variables = merge({"params": optax.apply_updates(params, updates), "batch_stats": statistics})
        grad_norm = optax.tree.norm(grads)
        is_finite = jnp.isfinite(losses["loss"] + grad_norm + optax.tree.norm(statistics))
        average = state.average and _follow(state.average, variables, config.ema, optimizer_state)
        state = optax.tree.where(is_finite, TrainState(variables, optimizer_state, average), state)
        return state, {**losses, "grad_norm": grad_norm, "skipped": ~is_finite}

    # Without the check, `grad` leaves gradients local, so that they are summed once per update, not per pass.
    replicated = PartitionSpec()
    sharded = jax.shard_map(
        step, mesh=mesh, in_specs=(replicated, replicated, _BATCH_SPEC), out_specs=replicated, check_vma=False
    )
    return jax.jit(sharded, donate_argnums=0, compiler_options=COMPILER_OPTIONS)


def _follow(average: Variables, variables: Variables, decay: float, optimizer_state: optax.OptState) -> Variables:
    """The decay grows towards its setting, so that a short run's average forgets the start."""
    (_, updates), *_ = optax.tree.get_all_with_path(optimizer_state, "count")
    return optax.incremental_update(variables, average, 1 - jnp.minimum(decay, updates / (updates + 9)))
