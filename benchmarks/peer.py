"""Each task of the speed table in lean PyTorch: `channels_last`, a fused optimiser, no post-processing in training."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torchvision
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrize
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.workloads import Workload, example
from modtr_jax.config import DetectorConfig, TensorFactConfig

DEVICE = "cpu" if os.environ["BENCHMARK_DEVICE"] == "cpu" else "cuda"

_CONVERT = """
import sys, safetensors.torch, torch, torchvision
with torch.device("meta"):
    model = torchvision.models.detection.retinanet_resnet50_fpn(weights_backbone=None)
model.load_state_dict(torch.load(sys.argv[1], mmap=True), assign=True)
safetensors.torch.save_file(model.state_dict(), sys.argv[2])
"""


def contender(workload: Workload, folder: Path, variant: str) -> Callable[[], object]:
    torch.backends.cudnn.benchmark = True
    torch.backends.cuda.matmul.allow_tf32 = True  # as JAX does, and as cuDNN's convolutions do already
    if variant == "keeping memory":
        from modtr_jax.memory import keep_freed_memory

        keep_freed_memory()
    if workload.task == "convert":
        (source,) = Path(torch.hub.get_dir()).glob(f"checkpoints/{workload.detector}*")
        return partial(subprocess.run, [sys.executable, "-c", _CONVERT, source, folder / "b.safetensors"], check=True)
    return _TASKS[workload.task](workload, folder, partial(_Model, workload, folder, variant == "compiled"))


def count_flops(workload: Workload, folder: Path) -> int:
    """Per image, in direct convolutions and matrix products."""
    job = contender(
        replace(workload, task="train" if workload.task == "train" else "predict", batch=1), folder, "eager"
    )
    with FlopCounterMode(display=False) as counter:
        job()
    return counter.get_total_flops()


def matrix_product(side: int) -> Callable[[], object]:
    matrix = torch.randn(side, side, device=DEVICE, dtype=torch.float32 if DEVICE == "cpu" else torch.bfloat16)
    return lambda: (matrix @ matrix)[0, 0].item()


class _Model(nn.Module):
    def __init__(self, workload: Workload, folder: Path, is_compiled: bool) -> None:
        super().__init__()
        self.config, self.unet = workload.config(folder), None
        if workload.has_translator:
            import segmentation_models_pytorch as smp

            self.unet = smp.Unet(workload.method, encoder_weights=None, classes=3, activation="sigmoid")
            if workload.task != "train":
                self.unet.load_state_dict(torch.load(folder / "torch/translator.pth"))
        self.detector = (_Detr if workload.detector == "detr" else _Torchvision)(self.config.detector)
        self.detector.requires_grad_(False)
        if not workload.has_translator:
            self._unfreeze()
        self.to(DEVICE, memory_format=torch.channels_last).train(workload.task == "train")
        if is_compiled:
            for network in filter(None, (self.unet, *self.detector.compilable())):
                network.compile()

    def _unfreeze(self) -> None:
        settings = self.config.tensorfact
        for name, layer in list(self.detector.named_modules()):
            if any(stem in name for stem in ("body.conv1", "model.conv1", "layer1.")):
                continue
            if settings.has_branches and isinstance(layer, nn.Conv2d | nn.Linear):
                _add_branch(layer, settings)
            for key, parameter in layer.named_parameters(name, recurse=False):
                if not settings.has_branches or any(fnmatchcase(key, each) for each in settings.also_train):
                    parameter.requires_grad_()

    def forward(self, pixels: torch.Tensor, targets: list[dict[str, torch.Tensor]] | None = None) -> object:
        images = (pixels.to(DEVICE, non_blocking=True)[..., None] / 255).repeat(1, 1, 1, 3).permute(0, 3, 1, 2)
        if self.unet:
            height, width = images.shape[2:]
            images = images * self.unet(functional.pad(images, (0, -width % 32, 0, -height % 32)))[..., :height, :width]
        return self.detector(images, targets)


def _add_branch(layer: nn.Conv2d | nn.Linear, settings: TensorFactConfig) -> None:
    """Merged into a 3×3 kernel, and beside a 1×1 or dense layer as in LoRA, which spares its kernel's gradient."""
    (cout, cin, *window), rank = layer.weight.shape, settings.rank
    if window == [3, 3]:
        parametrize.register_parametrization(layer, "weight", _Branch(layer.weight, round(9 * settings.delta_alpha)))
        return
    kind = partial(nn.Conv2d, kernel_size=1) if window else nn.Linear
    stride = {"stride": layer.stride} if window else {}
    layer.branch = nn.Sequential(kind(cin, rank, bias=False, **stride), kind(rank, cout, bias=False))
    nn.init.zeros_(layer.branch[1].weight)
    layer.register_forward_hook(lambda layer, inputs, output: output + layer.branch(*inputs))


class _Branch(nn.Module):
    def __init__(self, weight: torch.Tensor, rank: int) -> None:
        super().__init__()
        self.a = nn.Parameter(torch.zeros(weight.numel() // 9, rank))
        self.b = nn.Parameter(torch.randn(rank, 9) * weight.std())

    def forward(self, weight: torch.Tensor) -> torch.Tensor:
        return weight + (self.a @ self.b).view(weight.shape)


class _Torchvision(nn.Module):
    def __init__(self, config: DetectorConfig) -> None:
        super().__init__()
        options = {"rpn_pre_nms_top_n_train": config.proposals, "rpn_post_nms_top_n_train": config.proposals}
        options = options if config.name == "fasterrcnn" else {}
        self.model = torchvision.models.get_model(f"{config.name}_resnet50_fpn", weights="COCO_V1", **options)
        if config.name == "retinanet":
            self.model.head.regression_head._loss_type = "smooth_l1"

    def compilable(self) -> list[nn.Module]:
        return [self.model.backbone, self.model.rpn.head if hasattr(self.model, "rpn") else self.model.head]

    def forward(self, images: torch.Tensor, targets: list[dict[str, torch.Tensor]] | None) -> object:
        return sum(self.model(images, targets).values()) if targets else self.model(images)


class _Detr(nn.Module):
    def __init__(self, config: DetectorConfig) -> None:
        import transformers

        super().__init__()
        self.model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50", dropout=0.0)
        self.processor, self.config = transformers.DetrImageProcessor(), config

    def compilable(self) -> list[nn.Module]:
        return [self.model.model]

    def forward(self, images: torch.Tensor, targets: list[dict[str, torch.Tensor]] | None) -> object:
        height, width = images.shape[2:]
        scale = min(self.config.min_size / min(height, width), self.config.max_size / max(height, width))
        images = torchvision.transforms.functional.normalize(
            images, self.processor.image_mean, self.processor.image_std
        )
        images = functional.interpolate(images, (int(height * scale), int(width * scale)), mode="bilinear")
        if not targets:
            return self.processor.post_process_object_detection(self.model(images), 0, [(height, width)] * len(images))
        extent = images.new_tensor([width, height] * 2, dtype=torch.float32)
        to_centres = partial(torchvision.ops.box_convert, in_fmt="xyxy", out_fmt="cxcywh")
        labels = [{"boxes": to_centres(each["boxes"] / extent), "class_labels": each["labels"]} for each in targets]
        return self.model(images, labels=labels).loss


def _train(workload: Workload, folder: Path, build: Callable[[], _Model]) -> Callable[[], object]:
    model = build()
    parameters, settings = [each for each in model.parameters() if each.requires_grad], model.config.train
    optimizer = torch.optim.AdamW(parameters, settings.lr, fused=True)
    pixels, boxes, labels = map(torch.from_numpy, example(workload, workload.batch))
    targets = [{"boxes": a, "labels": b} for a, b in zip(boxes.to(DEVICE), labels.to(DEVICE), strict=True)]

    def job() -> None:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE != "cpu"):
            loss = settings.loss_scale * model(pixels, targets)
        optimizer.zero_grad()
        loss.backward()
        if settings.clip_norm:
            nn.utils.clip_grad_norm_(parameters, settings.clip_norm)
        optimizer.step()
        assert loss.isfinite()

    return job


@torch.no_grad()
def _detect(model: _Model, pixels: torch.Tensor) -> Iterator[tuple[int, list[float], float, int]]:
    for image, found in enumerate(model(pixels)):
        boxes = torchvision.ops.box_convert(found["boxes"], "xyxy", "xywh")
        for each in zip(boxes.tolist(), found["scores"].tolist(), found["labels"].tolist(), strict=True):
            yield image, *each


def _predict(workload: Workload, folder: Path, build: Callable[[], _Model]) -> Callable[[], object]:
    model, pixels = build(), torch.from_numpy(example(workload, workload.batch)[0])
    return lambda: list(_detect(model, pixels))


def _evaluate(workload: Workload, folder: Path, build: Callable[[], _Model]) -> Callable[[], object]:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    def job() -> None:
        model, truth, rows = build(), COCO(folder / "set/annotations/instances_test2017.json"), []
        for ids in np.array(truth.getImgIds()).reshape(-1, 1 if DEVICE == "cpu" else 8):
            paths = [folder / "set/test2017" / each["file_name"] for each in truth.loadImgs(ids.tolist())]
            pixels = torch.cat([torchvision.io.decode_image(path) for path in paths])
            rows += [(ids[image], *box, score, label) for image, box, score, label in _detect(model, pixels)]
        truth.dataset["info"] = {}
        for annotation in truth.anns.values():
            annotation |= {"iscrowd": 0, "area": annotation["bbox"][2] * annotation["bbox"][3]}
        evaluation = COCOeval(truth, truth.loadRes(np.array(rows)), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()

    return job


_TASKS = {"train": _train, "predict": _predict, "evaluate": _evaluate}
