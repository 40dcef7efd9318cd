"""An experiment's settings. Each docstring below is also that key's `--help` text."""

from dataclasses import dataclass
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta

from modtr_jax import UsageError
from modtr_jax.data.config import Count, DataConfig, NonNegative, Positive, Probability, Side

Fusion = Literal["product", "sum", "softmax", "mean", "spatial", "none", "residual", "gain"]
Encoder = Literal["resnet18", "resnet34", "mobilenet_v2", "mobilenet_v3_small", "mobilenet_v3_small_minimal"]
Settings = TypeVar("Settings")
Decay = Annotated[float, Meta(ge=0, lt=1)]


@dataclass(frozen=True)
class DetectorConfig:
    """The RGB detector."""

    name: str = "retinanet"
    """retinanet, fcos, fasterrcnn, retinanet_v2, fasterrcnn_v2, detr or yolov7."""
    weights: str | None = None
    """A .pth, .pt or .safetensors file, a run, `imagenet` (the backbone only) or `random`. Default: COCO's."""
    classes: tuple[str, ...] = ()
    """A name for each row of the class head, for a file that has none and is not COCO's."""
    head: Literal["keep", "extend", "new"] = "keep"
    """Keep the class head, extend it with the set's classes that it lacks, or start a new one for the set's."""
    min_size: Side | None = None
    """The detector resizes an image until its short side is this long (default: 800; for yolov7, 640)..."""
    max_size: Side | None = None
    """...or its long side this long (default: 1333; for yolov7, 640)."""
    norm_eps: NonNegative | None = None
    """The epsilon of the frozen norms. Default: torchvision's for its official files, else the architecture's."""
    smooth_l1_beta: NonNegative = 0.0
    """Where RetinaNet's box loss turns from quadratic to linear; 0 is plain L1."""
    proposals: Count = 2000
    """How many proposals Faster R-CNN samples from in training."""
    auxiliary_weight: NonNegative = 0.0
    """The weight of DETR's loss on each earlier layer of its decoder. DETR itself was trained with 1."""
    trainable: tuple[str, ...] = ()
    """What trains, as the run's own copy: stem, backbone, head, norms, head_vectors, or a pattern like `*.bias`."""


@dataclass(frozen=True)
class TranslatorConfig:
    """What stands in front of the detector."""

    encoder: Encoder = "resnet34"
    kind: Literal["unet", "equalise", "none"] = "unet"
    """A U-Net, which the other keys describe, histogram equalisation, or nothing."""
    weights: str = "imagenet"
    """`imagenet` (the encoder only), `random`, or the file of a U-Net trained with the ModTr authors' code."""
    fusion: Fusion = "product"
    """How the U-Net's output is joined with its input."""
    residual_scale: Positive = 0.25
    """The factor on the U-Net's output in the residual and gain fusions."""
    max_size: Side = 1333
    """A frame with a longer side is first reduced to this."""


@dataclass(frozen=True)
class TensorFactConfig:
    """Kernels as factors. It is off unless alpha, delta_alpha or rank is set."""

    alpha: Annotated[float, Meta(gt=0, le=1)] | None = None
    """Factorise kernels at this share of their full rank. The factors train, unless there is a branch."""
    delta_alpha: Probability = 0.0
    """Give each kernel wider than 1×1 a branch with this share of its full rank."""
    rank: Annotated[int, Meta(ge=0)] = 0
    """Give each 1×1 and dense layer an in × out branch of this rank."""
    layers: tuple[str, ...] = ()
    """Sections, or patterns like `*.layer4.*`. Default: backbone and head; for yolov7 the head, as published."""
    also_train: tuple[str, ...] | None = None
    """What else the adapter has its own copy of, as in detector.trainable. Default: for yolov7, the norms."""
    lr_factor: Positive = 20.0
    """The branches learn this many times as fast as train.lr."""
    head_lr_share: Positive = 1.0
    """Whatever trains in the detector's head learns at this share of its usual rate."""
    complementarity: Literal["none", "l1", "l2"] = "none"
    """The norm of a loss term that drives a kernel's output and its branch's apart."""
    complementarity_weight: Positive = 1.0

    @property
    def has_branches(self) -> bool:
        return bool(self.delta_alpha or self.rank)

    @property
    def is_on(self) -> bool:
        return bool(self.alpha or self.has_branches)


@dataclass(frozen=True)
class TrainConfig:
    """The optimisation, with a linear warm-up and a cosine decay."""

    epochs: Positive | Literal["auto"] = 1
    """auto is one, or up to ten for a small set: enough to show 750 images."""
    steps: Annotated[int, Meta(ge=0)] | None = None
    """The number of updates; overrides epochs."""
    batch_size: Count = 8
    """Images per pass, over all devices."""
    accumulate: Count = 1
    """Passes per update."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """That of the networks' activations in training. Weights, norm statistics, boxes and losses stay float32."""
    optimizer: Literal["adamw", "sgd"] = "adamw"
    """sgd has Nesterov momentum of 0.937, and decays only kernels."""
    beta1: Decay = 0.9
    """The decay of AdamW's mean of the gradients..."""
    beta2: Decay = 0.999
    """...and of their squares."""
    whiten: Annotated[int, Meta(ge=0, le=256)] = 0
    """Shorten the steps along this many of each weight matrix's strongest directions, which allows a higher lr."""
    lr: Positive = 1e-4
    final_lr_share: Probability = 0.0
    """The cosine ends at this share of lr."""
    weight_decay: NonNegative = 0.01
    warmup_steps: Annotated[int, Meta(ge=0)] = 0
    clip_norm: Positive | None = None
    """Gradients with a larger global norm are scaled down to it."""
    object_power: Annotated[float, Meta(ge=0, le=1)] = 0.0
    """After clipping, a batch's gradient is scaled by its objects per image, to this power."""
    loss_scale: Positive = 1.0
    """A factor on the whole loss."""
    class_weight: Positive = 1.0
    """A factor on the loss's terms for classes, and not those for boxes."""
    ema: Decay = 0.0
    """The decay of a moving average of the trained variables, which is then what is validated and used."""
    validate_every: Count | None = None
    """Updates between validations. Default: one epoch's; with auto epochs, the whole run's."""
    select_by: Literal["AP", "AP50"] = "AP"
    """The validation score that picks the best checkpoint and stops training early."""
    patience: Count | None = None
    """Stop after this many validations without a better score."""
    checkpoint_every: Count = 500
    """Updates between checkpoints. Every validation saves one too."""
    log_every: Count = 10
    """Updates between lines of metrics.jsonl."""


@dataclass(frozen=True)
class ReportConfig:
    """The closing scores."""

    split: Literal["test", "val"] = "test"
    """Where they are taken. Use val while tuning."""
    protocols: tuple[Literal["flir_size_filter"], ...] = ()
    """Other scoring rules to report beside the full AP."""
    rgb_root: str = ""
    """An RGB set on which to score the run's detector, to show what it forgot."""
    method: str = "modtr"
    """What `modtr report` calls the run's method."""
    published_ap: float | None = None
    """A published AP to show for comparison."""


@dataclass(frozen=True, kw_only=True)
class Config:
    data: DataConfig = DataConfig()
    detector: DetectorConfig = DetectorConfig()
    translator: TranslatorConfig = TranslatorConfig()
    tensorfact: TensorFactConfig = TensorFactConfig()
    train: TrainConfig = TrainConfig()
    report: ReportConfig = ReportConfig()
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    """Seeds the start of what trains, the order and augmentation of images, and any held-out split."""


def within_bounds(settings: Settings, kind: type[Settings], prefix: str) -> Settings:
    """With every key checked against its type and its bounds. `prefix` comes before a key in a message."""
    try:
        return msgspec.convert(msgspec.to_builtins(settings), kind)
    except msgspec.ValidationError as error:
        problem, _, key = str(error).partition(" - at `$.")
        raise UsageError(f"{prefix}{key.rstrip('`')} has an unusable value. {problem}.") from error


def validated(config: Config) -> Config:
    config = within_bounds(config, Config, "config.")
    if config.tensorfact.complementarity != "none" and not config.tensorfact.delta_alpha:
        raise UsageError(
            "tensorfact.complementarity compares a kernel with its branch. Set tensorfact.delta_alpha too."
        )
    if config.data.labels == "model" and config.data.modality in ("rgb", "visible"):
        raise UsageError("data.labels=model labels another sensor's frames from RGB ones. Leave data.modality out.")
    return config
