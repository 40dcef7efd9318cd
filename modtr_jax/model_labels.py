"""Boxes for frames that nobody labelled: what the frozen detector finds in them and in their aligned RGB twins."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pycocotools.mask
from etils import epath

from modtr_jax import UsageError, hosts
from modtr_jax.data.dataset import Dataset, Pairs
from modtr_jax.data.files import reading
from modtr_jax.data.index import Annotated, Index, Listing, build_index
from modtr_jax.data.layouts import coco
from modtr_jax.data.scaling import Scaling
from modtr_jax.detectors.detector import Pretrained
from modtr_jax.detectors.transform import extent
from modtr_jax.method import bare_predictor
from modtr_jax.predictor import Found
from modtr_jax.runs import MODEL_LABELS
from modtr_jax.storage import write_whole
from modtr_jax.terminal import note, progress

_SAME_OBJECT_IOU = 0.5

Coco = dict[str, Any]


class Labeller:
    """A run keeps its labels, since another machine's rounding would give it others when it resumes."""

    def __init__(self, datasets: Sequence[Dataset], pretrained: Pretrained, scaling: Scaling, run: epath.Path) -> None:
        self._datasets, self._pretrained, self._scaling, self._run = datasets, pretrained, scaling, run
        self._pairs = {name: [each.pairs(each.split(name)) for each in datasets] for name in ("train", "val")}
        self._unsaved: dict[epath.Path, bytes] = {}

    @property
    def inputs(self) -> list[Index]:
        """All the frames that the labels depend on."""
        return [side for of_sets in self._pairs.values() for pairs in of_sets for side in pairs]

    def label(self, split: str) -> list[Index]:
        """For each set, the split's frames that have a twin, with the model's boxes."""
        labelled = []
        for number, (dataset, pairs) in enumerate(zip(self._datasets, self._pairs[split], strict=True), start=1):
            path = self._run / MODEL_LABELS / (f"{split}-{number}.json" if number > 1 else f"{split}.json")
            if (text := _read(path)) is None:
                text = self._unsaved[path] = json.dumps(self._detect(dataset, pairs)).encode()
            with reading(path):
                labelled.append(_with_boxes(pairs.own, coco.parse(text)))
        return labelled

    def save(self) -> None:
        if hosts.is_first():
            for path, text in self._unsaved.items():
                write_whole(path, text)

    def _detect(self, dataset: Dataset, pairs: Pairs) -> Coco:
        detector, (frames, twins), split = self._pretrained.detector, (side.frames for side in pairs), pairs.own.split
        with progress(f"Labelling {split}", 2 * len(frames[:: hosts.count()]), "images") as advance:
            in_frames = bare_predictor(self._pretrained, self._scaling).detect_all(frames, advance)
            in_twins = bare_predictor(self._pretrained, Scaling()).detect_all(twins, advance)
        names = {row: name for row, name in enumerate(detector.classes) if name}
        sure = dataset.config.sure_score or detector.architecture.sure_score
        lowest = min(dataset.config.unsure_score, sure)
        images: list[Coco] = []
        annotations: list[Coco] = []
        for number, (frame, twin, own, rgb) in enumerate(zip(frames, twins, in_frames, in_twins, strict=True), start=1):
            name, (height, width) = os.path.relpath(str(frame.image), dataset.layout.root), frame.header.size
            images.append({"id": number, "file_name": name, "width": width, "height": height})
            aligned = rgb._replace(boxes=rgb.boxes * (extent(frame.header.size) / extent(twin.header.size)))
            annotations += [
                {"image_id": number, "category_id": row, "bbox": box, "score": score, "iscrowd": int(score < sure)}
                for row, score, box in fuse(own.select(names, lowest), aligned.select(names, lowest)).records()
            ]
        unsure = sum(each["iscrowd"] for each in annotations)
        if unsure == len(annotations):
            raise UsageError(
                f"The detector is sure of nothing in the {len(frames)} paired frames of {split}, at a score of "
                f"{sure:g}. Lower data.sure_score, or add frames in which it can see objects."
            )
        note(f"Model-labelled {split}: {len(annotations) - unsure} boxes, and {unsure} unsure ones that are ignored.")
        return {
            "info": {"description": f"Model-labelled by {detector.name}. Unsure boxes have iscrowd 1."},
            "images": images,
            "annotations": [{"id": number, **each} for number, each in enumerate(annotations, start=1)],
            "categories": [{"id": row, "name": name} for row, name in names.items()],
        }


def fuse(first: Found, second: Found) -> Found:
    """One box for each object in two views of a scene.

    Where both views have it, the box is their mean by score, and it is false only if both are. Repeats within a view
    add nothing.
    """
    boxes, scores, rows = (np.concatenate(parts) for parts in zip(first, second, strict=True))
    is_second = np.arange(len(scores)) >= len(first.scores)
    # Not the detectors' own IoU, which would compile for each number of boxes.
    sized = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    overlaps = np.reshape(pycocotools.mask.iou(sized, sized, [False] * len(sized)), (len(sized), len(sized)))
    is_same = (overlaps > _SAME_OBJECT_IOU) & (rows[:, None] == rows)
    is_free = np.ones(len(scores), bool)
    for best in np.argsort(-scores, kind="stable"):
        if is_free[best]:
            support = scores * (is_same[best] & is_free & (is_second != is_second[best]))
            other = support.argmax()
            boxes[best] += support[other] / (scores[best] + support[other]) * (boxes[other] - boxes[best])
            is_free &= ~is_same[best]
            is_free[best] = True
            scores[best] = 1 - (1 - scores[best]) * (1 - support[other])
    order = np.argsort(-scores[is_free], kind="stable")
    return Found(*(part[is_free][order] for part in (boxes, scores, rows)))


@hosts.from_first
def _read(path: epath.Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def _with_boxes(index: Index, document: coco.Document) -> Index:
    """The document's images are the index's frames."""
    annotated = [
        Annotated(frame.id, frame.image, boxes, frame.header.size)
        for frame, boxes in zip(index.frames, document.boxes, strict=True)
    ]
    return replace(build_index(index.split, Listing(annotated, {})), is_model_labelled=True)
