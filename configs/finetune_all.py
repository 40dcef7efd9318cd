"""Fine-tuning of the stem and the batch norms too, as is usual for YOLOv7: TensorFact's dense baseline.

python train.py --config configs/finetune_all.py --config.data.root=FLIR_ADAS
"""

from dataclasses import replace

from modtr_jax.config import Config
from modtr_jax.configs import finetune, named, tensorfact_ir


def apply(base: Config) -> Config:
    detector = replace(base.detector, trainable=("stem", "backbone", "head", "norms"))
    return named("finetune_all", replace(finetune.apply(base), detector=detector))


config = apply(tensorfact_ir.config)
