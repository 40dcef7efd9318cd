"""DETR adapted from 62 MSRS frames, by a translator and an adapter. `--method` picks either, or a baseline.

python train.py --config configs/msrs_few_shot.py --method tensorfact_ir --config.data.root=msrs/infrared
"""

from dataclasses import replace

from modtr_jax.config import TensorFactConfig
from modtr_jax.configs import msrs_detr, named

_base = msrs_detr.config

config = replace(
    named("modtr_tensorfact", _base),
    data=replace(_base.data, train_count=62),
    # The largest rank that keeps the adapter under 5% of DETR.
    tensorfact=TensorFactConfig(delta_alpha=0.1, rank=4, also_train=("*proj.bias", "*fc?.bias", "*norm.*")),
    # Three times this rate scores about the same on val, and six times diverges. Fine-tuning wants 2e-5.
    train=replace(_base.train, steps=200, batch_size=1, lr=1e-4, validate_every=200),
)
