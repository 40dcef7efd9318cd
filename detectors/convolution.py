"""The one convolution that every model calls. It picks its lowering by platform and shape.

Accelerators get XLA's own convolution. On the CPU, the forward pass and each gradient take whichever
exact rewriting is fastest for the layer's shape. The choice is made when the program is lowered,
so one traced function exports to any platform.

Every CPU convolution here is spelt out as NHWC. Inside a loop, such as gradient accumulation, XLA runs
those in any other layout a hundred times slower, and that includes the gradients that JAX derives.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero
from jax.tree_util import Partial
from jaxtyping import Array, Float

from modtr_jax.detectors import depthwise, winograd

Features = Float[Array, "n h w c"]
Kernel = Float[Array, "k k cin cout"]

# The transforms cost in proportion to cin + cout, and the saving is in proportion to cin × cout.
_WINOGRAD_MIN_PRODUCT_OVER_SUM = 21
# Each Winograd shape takes a quarter of a second to compile, which a smaller layer does not earn back.
_WINOGRAD_MIN_MULTIPLICATIONS = 5e8
# Winograd's tiles take several times their features' memory, so a batch of this many values goes image by image.
_LARGE_FEATURES = 2**22


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def convolve(x: Features, kernel: Kernel, stride: int) -> Features:
    """Convolves with an odd, square kernel, padding by half its size on every side as torch does.

    A kernel with one input channel, on features with more, is depthwise.
    """
    return _forward(x, kernel, stride)


def _remember(x: CustomVJPPrimal, kernel: CustomVJPPrimal, stride: int) -> tuple[Features, tuple[Any, Any]]:
    """Each operand's gradient needs only the other operand. So a frozen layer keeps no input."""
    for_input = Partial(partial(_input_gradient, x.value.shape, stride), kernel.value) if x.perturbed else None
    for_kernel = Partial(partial(_kernel_gradient, kernel.value.shape, stride), x.value) if kernel.perturbed else None
    return _forward(x.value, kernel.value, stride), (for_input, for_kernel)


def _backward(stride: int, gradients: tuple[Any, Any], cotangent: Features | SymbolicZero) -> tuple[Any, ...]:
    return tuple(each(cotangent) if each and not isinstance(cotangent, SymbolicZero) else None for each in gradients)


convolve.defvjp(_remember, _backward, symbolic_zeros=True)


@partial(jax.jit, static_argnums=2)
def _forward(x: Features, kernel: Kernel, stride: int) -> Features:
    return lax.platform_dependent(
        x, kernel, cpu=partial(_cpu_forward, stride=stride), default=partial(_stock, stride=stride)
    )


@partial(jax.jit, static_argnums=(0, 1))
def _input_gradient(shape: tuple[int, ...], stride: int, kernel: Kernel, cotangent: Features) -> Features:
    cpu, stock = (partial(each, shape, stride) for each in (_cpu_input_gradient, _stock_input_gradient))
    return lax.platform_dependent(kernel, cotangent, cpu=cpu, default=stock)


@partial(jax.jit, static_argnums=(0, 1))
def _kernel_gradient(shape: tuple[int, ...], stride: int, x: Features, cotangent: Features) -> Kernel:
    cpu, stock = (partial(each, shape, stride) for each in (_cpu_kernel_gradient, _stock_kernel_gradient))
    return lax.platform_dependent(x, cotangent, cpu=cpu, default=stock)


_nhwc = partial(lax.conv_general_dilated, dimension_numbers=("NHWC", "HWIO", "NHWC"))


def _stock(x: Features, kernel: Kernel, stride: int) -> Features:
    groups = x.shape[-1] // kernel.shape[2]
    return _nhwc(x, kernel, (stride, stride), [(kernel.shape[0] // 2,) * 2] * 2, feature_group_count=groups)


def _stock_input_gradient(shape: tuple[int, ...], stride: int, kernel: Kernel, cotangent: Features) -> Features:
    like = jax.ShapeDtypeStruct(shape, kernel.dtype)
    return jax.linear_transpose(lambda x: _stock(x, kernel, stride), like)(cotangent)[0]


def _stock_kernel_gradient(shape: tuple[int, ...], stride: int, x: Features, cotangent: Features) -> Kernel:
    like = jax.ShapeDtypeStruct(shape, x.dtype)
    return jax.linear_transpose(lambda kernel: _stock(x, kernel, stride), like)(cotangent)[0]


def _suits_winograd(x: Features, kernel_shape: tuple[int, ...], stride: int, *, however_narrow: bool = False) -> bool:
    size, _, cin, cout = kernel_shape
    cin, cout = (max(cin, cout),) * 2 if however_narrow else (cin, cout)
    return (
        (size, stride) == (3, 1)
        and x.dtype == jnp.float32  # the transforms amplify rounding too much for fewer bits
        and (however_narrow or cin * cout >= _WINOGRAD_MIN_PRODUCT_OVER_SUM * (cin + cout))
        and not any(map(jax.export.is_symbolic_dim, x.shape))
        and 9 * math.prod(x.shape[:3]) * cin * cout >= _WINOGRAD_MIN_MULTIPLICATIONS
    )


def _cpu_forward(x: Features, kernel: Kernel, stride: int) -> Features:
    if kernel.shape[2] < x.shape[-1]:
        return depthwise.convolve(x, kernel, stride)
    if kernel.shape[0] == 1:
        return x[:, ::stride, ::stride] @ kernel[0, 0]
    if _suits_winograd(x, kernel.shape, stride):
        return winograd.convolve(x, kernel)
    return _stock(x, kernel, stride)


def _cpu_input_gradient(shape: tuple[int, ...], stride: int, kernel: Kernel, cotangent: Features) -> Features:
    if kernel.shape[2] < shape[-1]:
        return depthwise.input_gradient(shape, stride, kernel, cotangent)
    if _suits_winograd(cotangent, kernel.shape, stride):
        return winograd.input_gradient(kernel, cotangent)
    size = kernel.shape[0]
    unvisited = [(extent - 1) % stride for extent in shape[1:3]]
    if size == 1:
        gaps = [(0, edge, stride - 1) for edge in unvisited]
        gradient = jnp.einsum("nhwo,io->nhwi", cotangent, kernel[0, 0])
        return lax.pad(gradient, jnp.zeros((), kernel.dtype), [(0, 0, 0), *gaps, (0, 0, 0)])
    mirrored = kernel[::-1, ::-1].swapaxes(2, 3)
    if (size, stride) == (7, 2):  # a stem: three channels leave the stock convolution's vectors empty
        return _convolve_by_parity(cotangent, mirrored)[:, : shape[1], : shape[2]]
    padding = [(size // 2, size // 2 + edge) for edge in unvisited]
    return _nhwc(cotangent, mirrored, (1, 1), padding, lhs_dilation=(stride, stride))


def _convolve_by_parity(x: Features, kernel: Kernel) -> Features:
    """Convolves `x` spread over every other pixel, without multiplying by the zeros in between.

    An output pixel meets only the taps of one parity, so the four parities become four groups of
    output channels of a half-size kernel at the low resolution.
    """
    n, height, width, cin = x.shape
    taps = (kernel.shape[0] + 1) // 2
    kernel = jnp.pad(kernel, ((0, 1), (0, 1), (0, 0), (0, 0))).reshape(taps, 2, taps, 2, cin, -1)
    kernel = kernel[:, ::-1, :, ::-1].transpose(0, 2, 4, 1, 3, 5).reshape(taps, taps, cin, -1)
    y = _nhwc(x, kernel, (1, 1), [(taps // 2 - 1, taps // 2)] * 2)
    return y.reshape(n, height, width, 2, 2, -1).swapaxes(2, 3).reshape(n, 2 * height, 2 * width, -1)


def _cpu_kernel_gradient(shape: tuple[int, ...], stride: int, x: Features, cotangent: Features) -> Kernel:
    size = shape[0]
    if shape[2] < x.shape[-1]:
        return depthwise.kernel_gradient(size, stride, x, cotangent)
    if size > 1 and len(x) > 1 and max(x.size, cotangent.size) >= _LARGE_FEATURES:
        by_image = x[:, None], cotangent[:, None]
        return lax.map(lambda image: _cpu_kernel_gradient(shape, stride, *image), by_image).sum(0)
    if _suits_winograd(x, shape, stride, however_narrow=True):
        return winograd.kernel_gradient(x, cotangent)
    patches = jnp.pad(x, ((0, 0), (size // 2,) * 2, (size // 2,) * 2, (0, 0)))
    for axis in (2, 1):
        taps = [lax.slice_in_dim(patches, i, i + x.shape[axis], stride, axis) for i in range(size)]
        patches = jnp.concatenate(taps, -1)
    # As matrices, since XLA copies an operand with more axes into the transposed order, which is slow.
    return (patches.reshape(-1, patches.shape[-1]).T @ cotangent.reshape(-1, shape[-1])).reshape(shape)
