"""For your own set: a low-rank adapter, which also learns any class that the detector lacks.

python train.py --config configs/custom.py --config.data.root=my_set

docs/choosing.md has its scores, and the reasons for its settings.
"""

from dataclasses import replace

from modtr_jax.config import TensorFactConfig
from modtr_jax.configs import msrs_detr, named

_base = msrs_detr.config

config = replace(
    named("tensorfact_ir", _base),
    detector=replace(_base.detector, head="extend"),
    # Off, but there for the methods that want one.
    translator=replace(_base.translator, kind="none"),
    # Under 10% of every detector's parameters.
    tensorfact=TensorFactConfig(
        delta_alpha=0.1, rank=16, layers=("backbone", "head"), also_train=("head_vectors",), head_lr_share=0.2
    ),
    train=replace(_base.train, epochs="auto", warmup_steps=15, whiten=16),
)
