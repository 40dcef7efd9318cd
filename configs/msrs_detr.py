"""A translator alone in front of DETR, for one pass over MSRS. docs/choosing.md has its score and run time.

python train.py --config configs/msrs_detr.py --config.data.root=msrs/infrared
"""

from modtr_jax.config import Config, DetectorConfig, TrainConfig, TranslatorConfig
from modtr_jax.data.config import Augmentation, DataConfig

config = Config(
    data=DataConfig(augment=Augmentation(flip=0.5)),
    detector=DetectorConfig("detr", min_size=480, max_size=640),
    translator=TranslatorConfig("resnet18", fusion="gain", residual_scale=0.5),
    train=TrainConfig(epochs=1, batch_size=2, lr=3e-4, warmup_steps=10, clip_norm=0.1),
)
