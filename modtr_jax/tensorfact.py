"""TensorFact's function on the weights: K = A·B, and K + ΔA·ΔB.

A kernel is read as a matrix with one row for each of its taps, which is the transpose of the paper's. A 1×1 or dense
layer has a single tap and so no rank to choose; its matrix has a row for each input channel instead, as in LoRA.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, TypedDict

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import lax
from jaxtyping import Array, Float

from modtr_jax import UsageError
from modtr_jax.config import TensorFactConfig
from modtr_jax.detectors.class_head import Params
from modtr_jax.detectors.detector import Pretrained
from modtr_jax.weight_tree import Path, select_kernels

Kernel = Float[Array, "*taps cin cout"]


class Factors(TypedDict):
    """The kernel's axes are shared out between the two: its matrix's rows to B, and its columns to A."""

    b: Float[Any, "*rows rank"]
    a: Float[Any, "rank *columns"]


def materialize(factors: Factors) -> Kernel:
    """The kernel A·B. Called inside jit, so that gradients reach the factors."""
    return jnp.tensordot(factors["b"], factors["a"], 1, precision="highest")


def branch_kernel(branch: Factors, kernel: Kernel) -> Kernel:
    """ΔK = ΔA·ΔB."""
    return materialize(in_kernel_units(branch, kernel))


def in_kernel_units(branch: Factors, kernel: Kernel) -> Factors:
    """A branch is stored relative to K's own size, so that one learning rate suits every layer."""
    size = lax.stop_gradient(jnp.sqrt(jnp.square(kernel).mean()))
    return Factors(b=size * branch["b"], a=branch["a"])


def factorise(kernel: np.ndarray, alpha: float) -> Factors:
    """The best factors of rank α × the full one. B has orthonormal columns, so a step of A is that step of K."""
    matrix = np.asarray(kernel, np.float64).reshape(_taps(kernel), -1)
    rank = max(math.floor(alpha * min(matrix.shape) + 0.5), 1)
    b = np.linalg.eigh(matrix @ matrix.T)[1][:, ::-1][:, :rank]  # the leading singular vectors
    b, a = b.reshape(*kernel.shape[:2], rank), (b.T @ matrix).reshape(rank, *kernel.shape[2:])
    return Factors(b=b.astype(np.float32), a=a.astype(np.float32))


def start_branch(kernel: np.ndarray, config: TensorFactConfig, rng: np.random.Generator) -> Factors:
    """ΔA is zero, so the branch starts as no change. Each row of ΔB has unit length on average."""
    if _taps(kernel) > 1:
        b = factorise(kernel, config.delta_alpha)["b"] * math.sqrt(_taps(kernel))
    else:
        b = rng.standard_normal((*kernel.shape[:-1], min(config.rank, *kernel.shape[-2:])), np.float32)
    *rows, rank = b.shape
    return Factors(b=b / math.sqrt(rank), a=np.zeros((rank, *kernel.shape[len(rows) :]), np.float32))


def _taps(kernel: Any) -> int:
    return math.prod(kernel.shape[:-2])


@dataclass(frozen=True)
class Plan:
    """Which of a detector's kernels TensorFact takes."""

    config: TensorFactConfig
    kernels: dict[Path, np.ndarray]

    @classmethod
    def of(cls, config: TensorFactConfig, pretrained: Pretrained, excluded: Collection[str]) -> "Plan":
        if not config.is_on:
            return cls(config, {})
        patterns = config.layers or pretrained.detector.architecture.tensorfact_layers
        selected = select_kernels(pretrained.variables["params"], patterns)
        kernels = {path: each for path, each in selected.items() if ".".join(path) not in excluded}
        has_taps = {_taps(kernel) > 1 for kernel in kernels.values()}
        if (config.alpha or config.delta_alpha) and True not in has_taps:
            raise UsageError(
                f"tensorfact.layers ({', '.join(patterns)}) has only 1×1 and dense layers, which α does not apply to. "
                "Choose other layers, or use tensorfact.rank alone."
            )
        return cls(config, kernels)

    def factors(self) -> Params:
        alpha = self.config.alpha
        return unflatten_dict(
            {path: factorise(kernel, alpha) for path, kernel in self.kernels.items() if alpha and _taps(kernel) > 1}
        )

    def branches(self, seed: int) -> Params:
        config, rng = self.config, np.random.default_rng(seed)
        return unflatten_dict(
            {
                path: start_branch(kernel, config, rng)
                for path, kernel in sorted(self.kernels.items())
                if (config.delta_alpha if _taps(kernel) > 1 else config.rank)
            }
        )


def by_kernel(factors: Params) -> dict[Path, Factors]:
    return flatten_dict(factors, is_leaf=lambda path, _: path[-1:] == ("kernel",))


def with_factors(params: Params, factors: Params) -> Params:
    """A detector's parameters, with A·B in the place of each factorised kernel."""
    return unflatten_dict(flatten_dict(params) | {path: materialize(each) for path, each in by_kernel(factors).items()})


def with_branches(params: Params, branches: Params) -> Params:
    """K(X) + ΔK(X) is one convolution with K + ΔK."""
    flat = flatten_dict(params)
    for path, branch in by_kernel(branches).items():
        flat[path] = _add_branch(flat[path], branch)
    return unflatten_dict(flat)


@jax.jit
def _add_branch(kernel: Kernel, branch: Factors) -> Kernel:
    return kernel + branch_kernel(branch, kernel)
