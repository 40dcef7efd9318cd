"""Element-wise losses that several detectors share."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

_FOCAL_ALPHA = 0.25


def focal(
    logits_by_level: list[Float[Array, "n _ classes"]],
    labels: Int[Array, "n anchors"],
    counts: Bool[Array, "n anchors"],
) -> Float[Array, "n"]:
    """The sum of α·(1 − p)²·(−log p), where p is the probability given to the right answer. Background is −1."""
    total, start = jnp.zeros(len(labels)), 0
    for logits in logits_by_level:
        span = slice(start, start := start + logits.shape[1])
        total += _focal_level(logits, labels[:, span], counts[:, span])
    return total


@partial(jax.checkpoint, prevent_cse=False)  # so that only the logits are kept for the gradient
def _focal_level(logits: Float[Array, "n anchors classes"], labels: Array, counts: Array) -> Float[Array, "n"]:
    is_target = labels[..., None] == jnp.arange(logits.shape[-1])
    alpha = jnp.where(is_target, _FOCAL_ALPHA, 1 - _FOCAL_ALPHA) * counts[..., None]
    return (alpha * _focal(jnp.where(is_target, -logits, logits))).sum((1, 2))


@jax.custom_jvp
def _focal(wrong: Array) -> Array:
    """Of the wrong answer's logit."""
    return _focal_and_slope(wrong)[0]


def _focal_and_slope(wrong: Array) -> tuple[Array, Array]:
    """One exponential and one logarithm serve both."""
    odds = jnp.exp(-jnp.abs(wrong))
    miss, surprise = jnp.where(wrong > 0, 1, odds) / (1 + odds), jnp.maximum(wrong, 0) + jnp.log1p(odds)
    return miss * miss * surprise, miss * miss * (2 * (1 - miss) * surprise + miss)


_focal.defjvps(lambda tangent, _, wrong: tangent * _focal_and_slope(wrong)[1])


def smooth_l1(error: Float[Array, "... 4"], beta: float) -> Float[Array, "..."]:
    """Quadratic below `beta` and linear above, summed over a box's coordinates."""
    size = jnp.abs(error)
    return (jnp.where(size < beta, jnp.square(size) / (2 * beta), size - beta / 2) if beta else size).sum(-1)
