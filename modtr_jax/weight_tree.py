"""The one tree of weights, `{collection: {part: …}}`.

Its parts are `translator`, `detector`, the `new_rows` of a class head, and TensorFact's `factors` and `branches`.

`partition` splits it by path into what trains, which a run saves, and what is frozen, which a run knows only by
its hash.
"""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import jax
from flax.traverse_util import flatten_dict, unflatten_dict

from modtr_jax import UsageError
from modtr_jax.detectors.class_head import Params
from modtr_jax.detectors.sections import section_of
from modtr_jax.detectors.structures import Variables

Path = tuple[str, ...]

SECTIONS = ("stem", "backbone", "head", "norms")
"""Every variable of a detector that can train is in one of these."""
HEAD_VECTORS = "head_vectors"
"""The head's biases and scales, but for those of batch norms."""


def join(**parts: Variables) -> Variables:
    """One tree from the variables of the named parts."""
    return merge(*({collection: {name: tree} for collection, tree in own.items()} for name, own in parts.items()))


def part(variables: Variables, name: str) -> Variables:
    """The inverse of `join`."""
    return {collection: tree[name] for collection, tree in variables.items() if name in tree}


def partition(variables: Variables, detector_patterns: Sequence[str] = ()) -> tuple[Variables, Variables]:
    """The trainable variables, and the frozen ones.

    All but the detector always trains. Of the detector, so does each of the `SECTIONS` or `HEAD_VECTORS` that is
    named, and each parameter whose dotted path, such as `head.regression_head.bbox_reg.kernel`, matches a pattern.
    """
    flat = flatten_dict(variables)
    chosen = {path for path in flat if path[1] != "detector"}
    chosen |= {(path[0], "detector", *path[1:]) for path in _matching(part(variables, "detector"), detector_patterns)}
    trainable = unflatten_dict({path: value for path, value in flat.items() if path in chosen})
    frozen = unflatten_dict({path: value for path, value in flat.items() if path not in chosen})
    return trainable, frozen


def select_kernels(params: Params, patterns: Sequence[str]) -> dict[Path, Any]:
    """A detector's kernels in the named sections, or whose layer's or own dotted path matches a pattern."""
    kernels = {path: value for path, value in flatten_dict(params).items() if path[-1] == "kernel"}
    patterns = [each if each in SECTIONS or each.endswith(("*", "kernel")) else f"{each}.kernel" for each in patterns]
    return {path[1:]: kernels[path[1:]] for path in sorted(_matching({"params": unflatten_dict(kernels)}, patterns))}


def _matching(detector: Variables, patterns: Sequence[str]) -> set[Path]:
    paths = [path for path in flatten_dict(detector) if path[0] != "constants"]
    norms = {path[1:-1] for path in paths if path[0] == "batch_stats"}
    names = {path: ".".join(path[1:]) for path in paths if path[0] == "params"}
    chosen: set[Path] = set()
    for pattern in patterns:
        if pattern in SECTIONS:
            matches = {
                path for path in paths if pattern == ("norms" if path[1:-1] in norms else section_of(path[1:-1]))
            }
        elif pattern == HEAD_VECTORS:
            vectors = (path for path in names if path[-1] in ("bias", "scale") and path[1:-1] not in norms)
            matches = {path for path in vectors if section_of(path[1:-1]) == "head"}
        else:
            matches = {path for path, name in names.items() if fnmatchcase(name, pattern)}
        if not matches:
            raise UsageError(
                f"{pattern!r} matches no parameter of the detector that it could apply to. Name a section "
                f"({', '.join(SECTIONS)}), or give a pattern for names like {max(names.values())}."
            )
        chosen |= matches
    return chosen


def merge(*trees: Variables) -> Variables:
    """The inverse of `partition`. Where trees overlap, the later one wins."""
    return unflatten_dict({path: value for tree in trees for path, value in flatten_dict(tree).items()})


def without(variables: Variables, *prefixes: Path) -> Variables:
    """All that lies under none of the paths, which start at the part."""
    flat = flatten_dict(variables).items()
    return unflatten_dict(
        {path: value for path, value in flat if not any(path[1 : len(each) + 1] == each for each in prefixes)}
    )


def count_parameters(variables: Variables) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(variables.get("params", {})))
