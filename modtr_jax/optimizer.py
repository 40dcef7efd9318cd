"""From gradients to updates: clipping, the schedule, and each part's own rate."""

from functools import partial
from typing import Any

import jax
import optax
from flax.traverse_util import path_aware_map

from modtr_jax.config import TensorFactConfig, TrainConfig
from modtr_jax.detectors.sections import section_of
from modtr_jax.whitening import whitened

_SGD_MOMENTUM = 0.937
# An empty frame still teaches what is background.
_BACKGROUND_IN_OBJECTS = 0.25


def make_optimizer(
    config: TrainConfig, steps: int, tensorfact: TensorFactConfig = TensorFactConfig()
) -> optax.GradientTransformationExtraArgs:
    """Its `update` also takes `objects`: the batch's mean number of them per image."""
    warmup = min(config.warmup_steps, steps - 1)
    schedule = optax.warmup_cosine_decay_schedule(
        config.lr / (warmup + 1), config.lr, warmup, steps, config.lr * config.final_lr_share
    )
    if config.optimizer == "adamw":
        descend = optax.adamw(schedule, config.beta1, config.beta2, weight_decay=config.weight_decay)
    else:
        decay = optax.add_decayed_weights(config.weight_decay, partial(jax.tree.map, lambda leaf: leaf.ndim > 1))
        descend = optax.chain(decay, optax.sgd(schedule, _SGD_MOMENTUM, nesterov=True))
    if config.whiten:
        descend = whitened(descend, config.whiten)

    def at_own_rate(path: tuple[Any, ...], update: Any) -> Any:
        is_in_head = path[0] in ("branches", "detector") and section_of(path[1:]) == "head"
        factor = tensorfact.lr_factor if path[0] == "branches" else 1
        return factor * (tensorfact.head_lr_share if is_in_head else 1) * update

    own_rates = optax.stateless(lambda updates, _: path_aware_map(at_own_rate, updates))
    return optax.chain(_clipped_and_weighed(config), descend, own_rates)


def _clipped_and_weighed(config: TrainConfig) -> optax.GradientTransformationExtraArgs:
    """Clipping gives every batch one say, though the gradient of many objects is less noisy than that of one."""
    clip = optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity()

    def update(gradients: Any, state: optax.OptState, params: Any = None, *, objects: Any) -> tuple[Any, Any]:
        gradients, state = clip.update(gradients, state)
        if config.object_power:
            gradients = optax.tree.scale((objects + _BACKGROUND_IN_OBJECTS) ** config.object_power, gradients)
        return gradients, state

    return optax.GradientTransformationExtraArgs(clip.init, update)
