"""Depthwise convolution as shifted multiply-adds. On the CPU, XLA's own takes a hundred times as long."""

import itertools
from collections.abc import Iterator

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

Features = Float[Array, "n h w c"]
Kernel = Float[Array, "k k 1 c"]


def convolve(x: Features, kernel: Kernel, stride: int) -> Features:
    """With zero padding of half the kernel's size."""
    return _weighted_sum(_pad(x, len(kernel)), kernel, stride)


def input_gradient(shape: tuple[int, ...], stride: int, kernel: Kernel, cotangent: Features) -> Features:
    halo = len(kernel) // 2
    gaps = [(halo, halo + (extent - 1) % stride, stride - 1) for extent in shape[1:3]]
    spread = lax.pad(cotangent, jnp.zeros((), cotangent.dtype), [(0, 0, 0), *gaps, (0, 0, 0)])
    return _weighted_sum(spread, kernel[::-1, ::-1], 1)


def kernel_gradient(size: int, stride: int, x: Features, cotangent: Features) -> Kernel:
    taps = [(window * cotangent).sum((0, 1, 2)) for window in windows(_pad(x, size), size, stride)]
    return jnp.stack(taps).reshape(size, size, 1, -1)


def _pad(x: Features, size: int) -> Features:
    return jnp.pad(x, ((0, 0), (size // 2, size // 2), (size // 2, size // 2), (0, 0)))


def _weighted_sum(padded: Features, kernel: Kernel, stride: int) -> Features:
    taps = kernel.reshape(-1, kernel.shape[-1])
    terms = [window * tap for window, tap in zip(windows(padded, len(kernel), stride), taps, strict=True)]
    return sum(terms[1:], terms[0])


def windows(padded: Features, size: int, stride: int) -> Iterator[Features]:
    """What each tap of the kernel sees."""
    n, height, width, channels = padded.shape
    for i, j in itertools.product(range(size), repeat=2):
        stop = n, height - size + 1 + i, width - size + 1 + j, channels
        yield lax.slice(padded, (0, i, j, 0), stop, (1, stride, stride, 1))
