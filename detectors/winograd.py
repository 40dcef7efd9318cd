"""Winograd's F(4×4, 3×3) convolution (Lavin and Gray, 2016), as slices, sums and one batched product.

Each 4×4 output tile is Aᵀ[(G·k·Gᵀ) ⊙ (Bᵀ·d·B)]A for its 6×6 input tile d: 36 multiplications, not 144.
"""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_BT = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_AT = np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])
# Transformed tiles are indexed by column, then row.
_KERNEL_TRANSFORM = np.einsum("ri,cj->crij", _G, _G).reshape(36, 9).astype(np.float32)


def convolve(x: Float[Array, "n h w cin"], kernel: Float[Array, "3 3 cin cout"]) -> Float[Array, "n h w cout"]:
    """A 3×3 convolution at stride 1 with one pixel of zero padding."""
    return _untile(_input_tiles(x) @ _transform_kernel(kernel, _KERNEL_TRANSFORM), x.shape[:3])


def input_gradient(
    kernel: Float[Array, "3 3 cin cout"], cotangent: Float[Array, "n h w cout"]
) -> Float[Array, "n h w cin"]:
    """A convolution with the mirrored kernel. Mirroring the transform instead spares a slow copy of it."""
    mirrored = _transform_kernel(kernel, _KERNEL_TRANSFORM[:, ::-1])
    return _untile(jnp.einsum("pto,pio->pti", _input_tiles(cotangent), mirrored), cotangent.shape[:3])


def kernel_gradient(
    x: Float[Array, "n h w cin"], cotangent: Float[Array, "n h w cout"]
) -> Float[Array, "3 3 cin cout"]:
    """The transpose of `convolve` with respect to its kernel."""
    transformed = jnp.einsum("pti,pto->pio", _input_tiles(x), _transform_tiles(cotangent, _AT.T))
    return (_KERNEL_TRANSFORM.T @ transformed.reshape(36, -1)).reshape(3, 3, *transformed.shape[1:])


def _tile_counts(shape: tuple[int, ...]) -> tuple[int, int]:
    return -(-shape[1] // 4), -(-shape[2] // 4)


def _transform_kernel(kernel: Float[Array, "3 3 cin cout"], matrix: np.ndarray) -> Float[Array, "36 cin cout"]:
    return (matrix @ kernel.reshape(9, -1)).reshape(36, *kernel.shape[2:])


# Both transforms are jitted so that a layer's three passes share their tracing.
@partial(jax.jit, static_argnums=1)
def _untile(tiles: Float[Array, "36 tiles c"], shape: tuple[int, ...]) -> Float[Array, "n h w c"]:
    """Aᵀ·m·A for each tile m, laid side by side."""
    (n, height, width), (rows, columns) = shape, _tile_counts(shape)
    tiles = _combine(_AT, list(tiles.reshape(6, 6, n, rows, columns, -1)), axis=4)
    tiles = _combine(_AT, list(tiles), axis=2)
    return tiles.reshape(n, 4 * rows, 4 * columns, -1)[:, :height, :width]


@jax.jit
def _input_tiles(x: Float[Array, "n h w c"]) -> Float[Array, "36 tiles c"]:
    return _transform_tiles(x, _BT)


def _transform_tiles(x: Float[Array, "n h w c"], matrix: np.ndarray) -> Float[Array, "36 tiles c"]:
    """M·d·Mᵀ for the tiles d that start every four pixels; they overlap when M is six wide."""
    size = matrix.shape[1]
    halo = (size - 4) // 2
    rows, columns = _tile_counts(x.shape)
    bottom, right = 4 * rows - x.shape[1] + halo, 4 * columns - x.shape[2] + halo
    x = jnp.pad(x, ((0, 0), (halo, bottom), (halo, right), (0, 0)))
    x = _combine(matrix, [x[:, i : i + 4 * rows - 3 : 4] for i in range(size)], axis=0)
    x = _combine(matrix, [x[:, :, :, i : i + 4 * columns - 3 : 4] for i in range(size)], axis=0)
    return x.reshape(36, -1, x.shape[-1])


def _combine(matrix: np.ndarray, parts: Sequence[Array], axis: int) -> Array:
    """matrix @ parts, stacked on `axis`. Written out, the zeros vanish and XLA fuses the rest in one pass."""
    sums = []
    for row in matrix.tolist():
        terms = [part if weight == 1 else weight * part for weight, part in zip(row, parts, strict=True) if weight]
        sums.append(sum(terms[1:], terms[0]))
    return jnp.stack(sums, axis)
