"""Layers that compute what their PyTorch namesakes do."""

import itertools
from dataclasses import dataclass
from functools import partial, reduce

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, Float

from modtr_jax.detectors.convolution import Features, convolve
from modtr_jax.detectors.depthwise import windows

_HE_NORMAL = nn.initializers.variance_scaling(2.0, "fan_in", "normal")
HEAD_INIT = nn.initializers.normal(0.01)


class Conv(nn.Module):
    features: int
    size: int
    stride: int = 1
    use_bias: bool = False
    kernel_init: nn.initializers.Initializer = _HE_NORMAL
    bias_init: nn.initializers.Initializer = nn.initializers.zeros
    is_depthwise: bool = False

    @nn.compact
    def __call__(self, x: Features) -> Features:
        inputs = 1 if self.is_depthwise else x.shape[-1]
        kernel = self.param("kernel", self.kernel_init, (self.size, self.size, inputs, self.features))
        y = convolve(x, jnp.asarray(kernel, x.dtype), self.stride)
        if self.use_bias:
            y += self.param("bias", self.bias_init, (self.features,)).astype(x.dtype)
        return y


@dataclass(frozen=True)
class Norms:
    """How a network's batch norms behave."""

    learn: bool = False
    """Normalise by the batch's statistics and track them, instead of applying the stored ones."""
    eps: float = 1e-5
    axis_name: str | None = None
    """The mesh axis over which the batch is split, so that statistics cover all of it."""


class BatchNorm(nn.Module):
    """Unlike Flax's, it tracks the unbiased variance, so its statistics can be exchanged with torch."""

    norms: Norms
    momentum: float = 0.1

    @nn.compact
    def __call__(self, x: Features) -> Features:
        shape = (x.shape[-1],)
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        running_var = self.variable("batch_stats", "var", jnp.ones, shape)
        mean, var = running_mean.value, running_var.value
        if self.norms.learn:
            mean, var = _batch_moments(x.astype(jnp.float32), self.norms.axis_name)
            count = x.size // x.shape[-1] * (lax.axis_size(self.norms.axis_name) if self.norms.axis_name else 1)
            running_mean.value += self.momentum * (mean - running_mean.value)
            running_var.value += self.momentum * (var * (count / max(count - 1, 1)) - running_var.value)
        return _normalise(x, mean, var, scale, bias, self.norms.eps)


# These are jitted so that layers of one shape share their tracing.
@partial(jax.jit, static_argnames="eps")
def _normalise(x: Features, mean: Array, var: Array, scale: Array, bias: Array, eps: float) -> Features:
    gain = scale * lax.rsqrt(var + eps)
    return (x * gain + (bias - mean * gain)).astype(x.dtype)


@partial(jax.jit, static_argnames="axis_name", inline=True)
def _batch_moments(x: Features, axis_name: str | None) -> tuple[Float[Array, "c"], Float[Array, "c"]]:
    mean, mean_square = x.mean((0, 1, 2)), jnp.square(x).mean((0, 1, 2))
    if axis_name is not None:
        mean, mean_square = lax.pmean((mean, mean_square), axis_name)
    return mean, jnp.maximum(mean_square - jnp.square(mean), 0)


@partial(jax.jit, static_argnames="groups")
def _group_moments(x: Features, groups: int) -> tuple[Float[Array, "n 1 1 c"], Float[Array, "n 1 1 c"]]:
    def group_mean(values: Features) -> Float[Array, "n 1 1 c"]:
        means = values.mean((1, 2)).reshape(len(x), 1, 1, groups, -1).mean(-1)
        return jnp.repeat(means, x.shape[-1] // groups, -1)

    mean, mean_square = group_mean(x), group_mean(x * x)  # `square` would keep 2·x for its gradient, beside x
    return mean, jnp.maximum(mean_square - jnp.square(mean), 0)


class GroupNorm(nn.Module):
    """Flax's gives the same, but reduces over a short last axis, which is slow. This averages each channel first."""

    groups: int = 32
    eps: float = 1e-5

    @nn.compact
    def __call__(self, x: Features) -> Features:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])
        return _normalise(x, *_group_moments(x.astype(jnp.float32), self.groups), scale, bias, self.eps)


@jax.custom_vjp
def max_pool(x: Features) -> Features:
    """The 3×3, stride-2 pooling of a ResNet's stem.

    Its gradient is far faster on the CPU than `nn.max_pool`'s, and needs only one byte for each output.
    As in torch, the first of several equal maxima gets the whole gradient.
    """
    return reduce(jnp.maximum, _pooling_windows(x))


def _pooling_windows(x: Features) -> list[Features]:
    padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=-jnp.inf)
    return list(windows(padded, 3, 2))


def _pool_and_remember(x: Features) -> tuple[Features, Partial]:
    y, winner = max_pool(x), jnp.int8(8)
    for tap, window in reversed(list(enumerate(_pooling_windows(x)[:-1]))):
        winner = jnp.where(window == y, tap, winner)
    return y, Partial(partial(_unpool, x.shape), winner)


def _unpool(shape: tuple[int, ...], winner: Array, cotangent: Features) -> tuple[Features]:
    """The 2×2 pixels that start at a window's centre also lie in the next windows, below and to the right."""
    n, height, width, channels = cotangent.shape
    winner, cotangent = (jnp.pad(each, ((0, 0), (0, 1), (0, 1), (0, 0))) for each in (winner, cotangent))
    shares = []
    for down, right in itertools.product(range(2), repeat=2):
        rows, columns = np.arange(1, 3)[:, None, None, None] - 2 * down, np.arange(1, 3)[:, None] - 2 * right
        taps = np.where((rows < 0) | (columns < 0), -1, 3 * rows + columns).astype(np.int8)
        window = np.s_[:, down : down + height, None, right : right + width, None]
        shares.append(jnp.where(winner[window] == taps, cotangent[window], 0))
    return (reduce(jnp.add, shares).reshape(n, 2 * height, 2 * width, channels)[:, : shape[1], : shape[2]],)


max_pool.defvjp(_pool_and_remember, lambda unpool, cotangent: unpool(cotangent))


def upsample(x: Features) -> Features:
    """Nearest-neighbour, ×2."""
    n, height, width, channels = x.shape
    repeated = jnp.broadcast_to(x[:, :, None, :, None], (n, height, 2, width, 2, channels))
    return repeated.reshape(n, 2 * height, 2 * width, channels)
