"""The arguments of `modtr serve`. Each docstring below is also that option's `--help` text."""

from dataclasses import dataclass, field
from typing import Annotated

import tyro
from msgspec import Meta

from modtr_jax.data.config import Count, Positive

TOKEN_VARIABLE = "MODTR_TOKEN"


@dataclass(frozen=True)
class Settings:
    """Serve one detector for many sensors over HTTP. The modality `rgb` is the detector as it is."""

    translator: tyro.conf.UseAppendAction[list[list[str]]] = field(default_factory=list)
    """NAME=RUN_OR_BUNDLE, for each modality. Translators and adapters alike."""
    watch: str | None = None
    """A folder in which each bundle is the modality of its name. Add, replace or remove them at any time."""
    detector: str | None = None
    """The detector, if no modality is there yet to name it."""
    weights: str | None = None
    """The detector's weights file. Default: the official weights, or those that the first modality records."""
    canvas: tuple[str, ...] = ()
    """Sizes like 640x512 that images are letterboxed to, besides a modality's own. Default for rgb: 4:3, 16:9, 3:4."""
    host: str = "127.0.0.1"
    """Any other than a loopback address needs a token in the environment variable MODTR_TOKEN."""
    port: Annotated[int, Meta(ge=0, le=65535)] = 8000
    """0 takes a free one."""
    batch_size: Count | None = None
    """The most images at once on each device. Default: 1 on a CPU, else 8."""
    max_requests: Count = 64
    """With this many in progress, further ones get status 503."""
    max_megabytes: Positive = 32
    """A larger request gets status 413."""
    max_megapixels: Annotated[float, Meta(gt=0, le=100)] = 25
    """So does a larger image."""
    upload_seconds: Positive = 30
    """A slower upload gets status 408."""
