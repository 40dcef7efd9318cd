"""The gradients of 1×1 and dense layers' branches, without those of their whole kernels.

A kernel's gradient costs as much as its layer. The two thin factors need only the layer's input and its output's
gradient, each times the other factor.
"""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from typing import Any

import flax.linen as nn
import jax
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import lax
from jaxtyping import Array, Float

from modtr_jax.detectors.class_head import Params
from modtr_jax.detectors.layers import Conv
from modtr_jax.tensorfact import by_kernel, in_kernel_units


class ThinBranches:
    def __init__(self, base: Params, branches: Params, excluded: Collection[str]) -> None:
        """`excluded` has the dotted paths of kernels that change shape after their branch is added."""
        self._base, self._all = flatten_dict(base), by_kernel(branches)
        self._thin = {
            path: branch
            for path, branch in self._all.items()
            if branch["a"].ndim == 2 and ".".join(path) not in excluded
        }

    @property
    def for_merging(self) -> Params:
        """The branches, with no gradient for those that get theirs from `watching`."""
        return unflatten_dict(self._all | lax.stop_gradient(self._thin))

    def watching(self) -> AbstractContextManager[None]:
        """Run the detector inside this."""
        return nn.intercept_methods(self._attach)

    def _attach(self, call: Callable[..., Any], args: Any, kwargs: Any, context: nn.module.InterceptorContext) -> Any:
        y, layer = call(*args, **kwargs), context.module
        if context.method_name != "__call__" or (path := (*layer.path, "kernel")) not in self._thin:
            return y
        x = args[0][:, :: layer.stride, :: layer.stride] if isinstance(layer, Conv) else args[0]
        branch = in_kernel_units(self._thin[path], self._base[path])
        x, b, a = (each.reshape(-1, each.shape[-1]).astype(y.dtype) for each in (x, branch["b"], branch["a"]))
        return _as_if_added(y, x, b, a)


@jax.custom_vjp
def _as_if_added(
    y: Float[Array, "*pixels cout"], x: Float[Array, "rows cin"], b: Float[Array, "cin r"], a: Float[Array, "r cout"]
) -> Array:
    """`y`, which holds x·b·a already, and carries the gradient for `x`."""
    return y


def _factor_gradients(inputs: tuple[Array, Array, Array], cotangent: Array) -> tuple[Array, None, Array, Array]:
    x, b, a = inputs
    rows = cotangent.reshape(len(x), -1)
    return cotangent, None, x.T @ (rows @ a.T), (x @ b).T @ rows


_as_if_added.defvjp(lambda y, *inputs: (y, inputs), _factor_gradients)
