"""The cheapest one-to-one pairing of objects and queries, by shortest augmenting paths (Jonker and Volgenant, 1987).

On a GPU the host decides on each turn of a loop, and optax's solver takes several for every row, padding included.
Here each object first claims its cheapest query, and only those that lose the claim take any turns.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

_NONE = -1

Costs = Float[Array, "objects queries"]


class _Pairing(NamedTuple):
    owners: Int[Array, "queries"]
    prices: Float[Array, "queries"]
    """With these added to the costs, each owner has its cheapest query. A free query has no price."""


class _Paths(NamedTuple):
    """Ways for a new object to get a query, by moving each owner on the way to the next query."""

    lengths: Float[Array, "queries"]
    previous: Int[Array, "queries"]
    is_passed: Bool[Array, "queries"]
    end: Int[Array, ""]


def cheapest_pairs(
    costs: Costs, is_object: Bool[Array, "objects"], unpaired_cost: float
) -> Bool[Array, "objects queries"]:
    """`unpaired_cost` must be above every cost. It also stands in for any that is not finite."""
    count, queries = costs.shape
    costs = jnp.where(jnp.isfinite(costs), costs, unpaired_cost)
    # A search ends at a free query. One is always left, since under vmap a finished image goes on searching.
    costs = jnp.pad(costs, ((0, 0), (0, max(count + 1 - queries, 0))), constant_values=unpaired_cost)
    objects = jnp.arange(count)[:, None]
    claims = is_object[:, None] & (costs.argmin(1)[:, None] == jnp.arange(costs.shape[1]))

    def waiting(pairing: _Pairing) -> Array:
        return is_object & ~(pairing.owners == objects).any(1)

    owners, _ = lax.while_loop(
        lambda pairing: waiting(pairing).any(),
        lambda pairing: _admit(waiting(pairing).argmax(), costs, pairing),
        _Pairing(jnp.where(claims.any(0), claims.argmax(0), _NONE), jnp.zeros_like(costs[0])),
    )
    return owners[:queries] == objects


def _admit(new: Int[Array, ""], costs: Costs, pairing: _Pairing) -> _Pairing:
    """Dijkstra's search for the nearest free query, and then the moves along that path."""
    owners, prices = pairing
    queries = jnp.arange(len(owners))

    def extend(paths: _Paths) -> _Paths:
        is_passed, priced = paths.is_passed | (queries == paths.end), costs[owners[paths.end]] + prices
        onward = paths.lengths[paths.end] + priced - priced[paths.end]
        is_shorter = ~is_passed & (onward < paths.lengths)
        lengths, previous = (
            jnp.where(is_shorter, onward, paths.lengths),
            jnp.where(is_shorter, paths.end, paths.previous),
        )
        return _Paths(lengths, previous, is_passed, jnp.where(is_passed, jnp.inf, lengths).argmin())

    direct = costs[new] + prices
    start = _Paths(direct, jnp.full_like(owners, _NONE), jnp.zeros_like(owners, bool), direct.argmin())
    lengths, previous, is_passed, end = lax.while_loop(lambda paths: owners[paths.end] != _NONE, extend, start)
    arrivals = jnp.where(previous == _NONE, new, owners[previous])
    _, moved = lax.while_loop(
        lambda state: state[0] != _NONE,
        lambda state: (previous[state[0]], jnp.where(queries == state[0], arrivals, state[1])),
        (end, owners),
    )
    return _Pairing(moved, prices + is_passed * (lengths[end] - lengths))
