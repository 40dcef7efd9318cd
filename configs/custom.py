"""For your own set: a low-rank adapter, which also learns any class that the detector lacks.

python train.py --config configs/custom.py --config.data.root=my_set

docs/choosing.md has its scores, and the reasons for its settings.
"""

from modtr_jax.config import Config, DetectorConfig, ReportConfig, TensorFactConfig, TrainConfig, TranslatorConfig
from modtr_jax.data.config import Augmentation, DataConfig

config = Config(
    data=DataConfig(augment=Augmentation(flip=0.5)),
    detector=DetectorConfig("detr", head="extend", min_size=640, max_size=1066, auxiliary_weight=1.0),
    # Off, but there for the methods that want one.
    translator=TranslatorConfig("resnet18", kind="none", fusion="gain", residual_scale=0.5),
    # Under 10% of every detector's parameters.
    tensorfact=TensorFactConfig(
        delta_alpha=0.1,
        rank=16,
        layers=("backbone", "head"),
        also_train=("head_vectors",),
        lr_factor=4.0,
        head_lr_share=0.2,
    ),
    train=TrainConfig(
        epochs="auto",
        batch_size=1,
        beta1=0.7,
        beta2=0.98,
        whiten=16,
        lr=1e-3,
        warmup_steps=15,
        clip_norm=0.1,
        object_power=0.5,
        class_weight=2.5,
    ),
    report=ReportConfig(method="tensorfact_ir"),
)
