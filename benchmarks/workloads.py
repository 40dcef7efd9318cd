"""The rows of the speed table, and the files that both sides are given."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from modtr_jax import load_config
from modtr_jax.config import Config, Encoder

FRAMES_PER_SPLIT = 24


@dataclass(frozen=True)
class Workload:
    task: Literal["train", "predict", "evaluate", "convert", "help"]
    detector: str = "retinanet"
    method: Encoder | Literal["finetune", "tensorfact_ir"] = "resnet34"
    """ModTr with this encoder, or a method without a translator."""
    size: tuple[int, int] = (512, 640)
    batch: int = 1
    boxes: int = 8
    rounds: int = 3
    fits_beside_peer: bool = True
    """Otherwise the two sides run one after the other."""

    @property
    def has_translator(self) -> bool:
        return self.method not in ("finetune", "tensorfact_ir")

    @property
    def images_per_lap(self) -> int:
        return FRAMES_PER_SPLIT if self.task == "evaluate" else self.batch

    def config(self, folder: Path) -> Config:
        source = "msrs_few_shot" if self.detector == "detr" else f"flir_{self.detector}"
        config = load_config(source, "modtr" if self.has_translator else self.method)
        if self.has_translator:
            translator = replace(config.translator, encoder=self.method, weights="random", fusion="product")
            config = replace(config, translator=translator)
        # A low rate keeps seeded weights from diverging, which would change what there is to match and suppress.
        train = replace(config.train, steps=10_000, validate_every=10_000, batch_size=self.batch, accumulate=1, lr=1e-6)
        return replace(config, train=train, data=replace(config.data, root=str(folder / "set"), train_count=None))


_UNTUNED = (400, 712)

WORKLOADS = {
    "train-retinanet": Workload("train", "retinanet", batch=2),
    "train-fcos": Workload("train", "fcos", batch=2),
    "train-fasterrcnn": Workload("train", "fasterrcnn", batch=2),
    "train-batch-8": Workload("train", "retinanet", batch=8, fits_beside_peer=False),
    "train-crowd": Workload("train", "retinanet", "mobilenet_v2", (1024, 1280), boxes=100),
    "train-detr": Workload("train", "detr", "mobilenet_v2", _UNTUNED, batch=2),
    "finetune-fcos": Workload("train", "fcos", "finetune", _UNTUNED),
    "finetune-detr": Workload("train", "detr", "finetune", (480, 640), boxes=60, rounds=11),
    "tensorfact-detr": Workload("train", "detr", "tensorfact_ir", (480, 640), boxes=60, rounds=11),
    "predict-retinanet": Workload("predict", "retinanet"),
    "predict-fcos": Workload("predict", "fcos"),
    "predict-fasterrcnn": Workload("predict", "fasterrcnn"),
    "predict-large": Workload("predict", "fcos", "mobilenet_v2", (1024, 1280)),
    "predict-detr": Workload("predict", "detr", "resnet34", _UNTUNED, batch=4),
    "evaluate": Workload("evaluate", "detr", "mobilenet_v2", (480, 640)),
    "convert": Workload("convert"),
    "help": Workload("help"),
}


def example(workload: Workload, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Grey frames, their boxes and their labels, which are COCO's person, bicycle and car."""
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, np.subtract(workload.size[::-1], 120), (count, workload.boxes, 2))
    boxes = np.concatenate([corners, corners + rng.uniform(15, 120, corners.shape)], -1).astype(np.float32)
    pixels = rng.integers(0, 60, (count, *workload.size), np.uint8)
    for frame, in_frame in zip(pixels, boxes.astype(int), strict=True):
        for x1, y1, x2, y2 in in_frame:
            frame[y1:y2, x1:x2] = rng.integers(100, 256)
    return pixels, boxes, rng.integers(1, 4, (count, workload.boxes))


def write_files(workload: Workload, folder: Path) -> None:
    """A labelled set, and seeded weights under the name of torchvision's official file."""
    import torch

    from tests import oracles, sets

    if workload.detector != "detr":
        oracles.write_seeded(workload.detector, Path(torch.hub.get_dir()).parent)
    scenes = [
        sets.Scene(
            f"{i}", frame, [(sets.CLASSES[row - 1], *box) for row, box in zip(rows, boxes.tolist(), strict=True)]
        )
        for i, (frame, boxes, rows) in enumerate(zip(*example(workload, 3 * FRAMES_PER_SPLIT), strict=True))
    ]
    sets.write_coco(folder / "set", {name: scenes[i::3] for i, name in enumerate(("train", "val", "test"))})
