"""Training without labels, for frames that have aligned RGB twins. The frozen detector labels them itself.

python train.py --config configs/label_free.py --config.data.root=thermal --config.data.paired_root=rgb
"""

from dataclasses import replace

from modtr_jax.config import Config
from modtr_jax.configs import custom, named


def apply(base: Config) -> Config:
    # The detector is sure of near objects. Reduced, they teach it the far ones that it misses.
    augment = replace(base.data.augment, min_zoom=min(base.data.augment.min_zoom, 0.5))
    # Labels are made only once, so they can afford the size at which COCO's detectors are best.
    data = replace(base.data, labels="model", label_size=800, augment=augment)
    return named("label_free", replace(base, data=data))


config = apply(custom.config)
