"""Adapt an RGB object detector to a new sensor without forgetting.

Names are imported on first use, so that `modtr --help` does not wait for JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from modtr_jax.config import Config
    from modtr_jax.config_files import load_config
    from modtr_jax.deployed import load
    from modtr_jax.evaluation import evaluate
    from modtr_jax.training import train

__all__ = ["Config", "UsageError", "evaluate", "load", "load_config", "train"]

_MODULES = {
    "Config": "config",
    "load_config": "config_files",
    "evaluate": "evaluation",
    "load": "deployed",
    "train": "training",
}


class UsageError(Exception):
    """A config, an argument or a run's folder cannot be used. The message names the cause and the remedy."""


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(f".{_MODULES[name]}", __name__), name)
    if name in ("data", "detectors"):
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
