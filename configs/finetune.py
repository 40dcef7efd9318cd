"""Fine-tuning, which forgets. As in torchvision, the stem and the batch norms stay as they are.

python train.py --config configs/flir_fcos.py --method finetune
"""

from dataclasses import replace

from modtr_jax.config import Config
from modtr_jax.configs import flir_retinanet, named, unadapted


def apply(base: Config) -> Config:
    detector = replace(base.detector, trainable=("backbone", "head"))
    # A whitened adapter's rate would wreck the detector's own weights.
    train = replace(base.train, lr=1e-5, whiten=0) if base.train.whiten else base.train
    return named("finetune", replace(unadapted(base), detector=detector, train=train))


config = apply(flir_retinanet.config)
