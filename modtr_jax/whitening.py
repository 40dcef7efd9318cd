"""Shorter steps along the few directions that hold most of a layer's gradient.

One direction of a layer's input, mostly its mean, typically holds a third or more of the energy. A step along it
changes the layer's output far more than others do, so it caps the learning rate of them all. As in Shampoo (Gupta et
al., 2018), each weight matrix is preconditioned from both sides, but cheaply: only in its leading directions.
"""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

_DECAY = 0.98
_LEAST_ENERGY = 1e-9
_WIDEST_RATIO = 1e4
# Keeps Cholesky's factorisation defined while the gradients so far span fewer directions than are tracked.
_JITTER = 1e-4

Matrices = Float[Array, "layers rows columns"]


class Directions(NamedTuple):
    """The leading eigenvectors and eigenvalues of a moving sum of G·Gᵀ."""

    basis: Float[Array, "layers rows k"]
    energy: Float[Array, "layers 1 k"]

    @classmethod
    def start(cls, layers: int, rows: int, most: int) -> "Directions":
        """Cosines, of which the first is constant. About half of a short side is left untracked, as the yardstick."""
        count = min(most, rows // 2 + 1)
        waves = jnp.cos(jnp.pi * (jnp.arange(rows)[:, None] + 0.5) * jnp.arange(count) / rows) / math.sqrt(rows)
        return cls(jnp.broadcast_to(waves, (layers, rows, count)), jnp.zeros((layers, 1, count)))

    def follow(self, gradients: Matrices) -> "Directions":
        """One round of subspace iteration. Unlike QR, Cholesky's factorisation is batched on every accelerator."""
        unit = gradients / optax.safe_norm(gradients, 1e-18, axis=(1, 2), keepdims=True)
        moved = self.basis * (_DECAY * self.energy + _LEAST_ENERGY) + unit @ (unit.mT @ self.basis)
        lengths = optax.safe_norm(moved, 1e-18, axis=1, keepdims=True)
        moved /= lengths
        identity = jnp.broadcast_to(jnp.eye(moved.shape[-1]), (len(moved), *moved.shape[-1:] * 2))
        lower = jnp.linalg.cholesky(moved.mT @ moved + _JITTER * identity)
        basis = moved @ solve_triangular(lower, identity, lower=True).mT
        return Directions(basis, lengths * jnp.diagonal(lower, axis1=1, axis2=2)[:, None])

    def flatten(self, matrices: Matrices) -> Matrices:
        """Scales each direction down to the energy of the weakest."""
        level = self.energy.min(-1, keepdims=True) + self.energy.max(-1, keepdims=True) / _WIDEST_RATIO
        cut = 1 - jnp.sqrt(level / jnp.maximum(self.energy, level))
        return matrices - (self.basis * cut) @ (self.basis.mT @ matrices)


class WhitenedState(NamedTuple):
    sides: list[tuple[Directions, Directions]]
    """For each shape of matrix, the directions of its inputs and of its outputs."""
    inner: optax.OptState


def whitened(inner: optax.GradientTransformation, directions: int) -> optax.GradientTransformation:
    """Runs `inner` in coordinates in which each matrix's leading `directions` are equally strong."""

    def init(params: Any) -> WhitenedState:
        sides = [
            (Directions.start(len(group), rows, directions), Directions.start(len(group), columns, directions))
            for (rows, columns), group in _by_shape(params).items()
        ]
        return WhitenedState(sides, inner.init(params))

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, WhitenedState]:
        with jax.default_matmul_precision("highest"):
            stacks = zip(state.sides, _stacks(gradients), strict=True)
            sides = [(left.follow(stack), right.follow(stack.mT)) for (left, right), stack in stacks]
            updates, inner_state = inner.update(_flattened(gradients, sides), state.inner, params)
            return _flattened(updates, sides), WhitenedState(sides, inner_state)

    return optax.GradientTransformation(init, update)


def _by_shape(tree: Any) -> dict[tuple[int, int], list[int]]:
    """The positions of the leaves that are matrices. Those of one shape are stacked, and so compiled once."""
    groups = defaultdict(list)
    for position, leaf in enumerate(jax.tree.leaves(tree)):
        if leaf.ndim > 1:
            groups[math.prod(leaf.shape[:-1]), leaf.shape[-1]].append(position)
    return groups


def _stacks(tree: Any) -> list[Matrices]:
    leaves = jax.tree.leaves(tree)
    return [jnp.stack([leaves[each].reshape(shape) for each in group]) for shape, group in _by_shape(tree).items()]


def _flattened(tree: Any, sides: list[tuple[Directions, Directions]]) -> Any:
    leaves, structure = jax.tree.flatten(tree)
    for group, stack, (left, right) in zip(_by_shape(tree).values(), _stacks(tree), sides, strict=True):
        for position, matrix in zip(group, right.flatten(left.flatten(stack).mT).mT, strict=True):
            leaves[position] = matrix.reshape(leaves[position].shape)
    return jax.tree.unflatten(structure, leaves)
