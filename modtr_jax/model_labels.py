"""Boxes for frames that nobody labelled: what the frozen detector finds in them and in their aligned RGB twins."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import msgspec
from etils import epath

from modtr_jax import UsageError, hosts
from modtr_jax.config import DetectorConfig
from modtr_jax.data.dataset import Dataset, Pairs
from modtr_jax.data.files import reading
from modtr_jax.data.index import Annotated, Frame, Index, Listing, build_index
from modtr_jax.data.layouts import coco
from modtr_jax.data.scaling import Scaling
from modtr_jax.detectors.detector import Pretrained
from modtr_jax.detectors.transform import extent
from modtr_jax.method import bare_predictor, configured
from modtr_jax.predictor import Found
from modtr_jax.runs import MODEL_LABELS
from modtr_jax.storage import write_whole
from modtr_jax.terminal import note, progress
from modtr_jax.two_views import fuse, registered

# Below this share of the sure score, few detections are objects, and ignoring them would leave little background.
_UNSURE_SHARE = 0.4
# Objects with this share of it in both views measure the views' offset.
_REGISTRATION_SHARE = 0.9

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
                text = self._unsaved[path] = msgspec.json.encode(self._model_labels(dataset, pairs))
            with reading(path):
                labelled.append(_with_boxes(pairs.own, coco.parse(text)))
        return labelled

    def save(self) -> None:
        if hosts.is_first():
            for path, text in self._unsaved.items():
                write_whole(path, text)

    def _model_labels(self, dataset: Dataset, pairs: Pairs) -> Coco:
        config, detector, split = dataset.config, self._pretrained.detector, pairs.own.split
        frames, twins = (side.frames for side in pairs)
        names = {row: name for row, name in enumerate(detector.classes) if name}
        sure = config.sure_score or detector.architecture.sure_score
        lowest = min(config.unsure_score or _UNSURE_SHARE * sure, sure)
        faintest = lowest / 2  # two faint views of an object add up
        labeller = _at_size(self._pretrained, config.label_size)
        with progress(f"Labelling {split}", 2 * len(frames[:: hosts.count()]), "images") as advance:
            in_frames, in_twins = (
                [each.select(names, faintest) for each in _detect(labeller, side, scaling, advance)]
                for side, scaling in ((frames, self._scaling), (twins, Scaling()))
            )
        fused = map(fuse, in_frames, registered(in_frames, in_twins, _REGISTRATION_SHARE * sure))
        found = [each.select(names, lowest) for each in fused]
        document = _as_coco(frames, found, names, sure, dataset.layout.root)
        total, unsure = len(document["annotations"]), sum(each["iscrowd"] for each in document["annotations"])
        if unsure == total:
            raise UsageError(
                f"The detector is sure of nothing in the {len(frames)} paired frames of {split}, at a score of "
                f"{sure:g}. Lower data.sure_score, or add frames in which it can see objects."
            )
        note(f"Model-labelled {split}: {total - unsure} boxes, and {unsure} unsure ones that are ignored.")
        return {"info": {"description": f"Model-labelled by {detector.name}. Unsure boxes have iscrowd 1."}, **document}


def _detect(
    pretrained: Pretrained, frames: Sequence[Frame], scaling: Scaling, advance: Callable[[], None]
) -> list[Found]:
    """In units of each image's size, which a frame and its twin need not share."""
    found = bare_predictor(pretrained, scaling).detect_all(frames, advance)
    return [
        each._replace(boxes=each.boxes / extent(frame.header.size)) for frame, each in zip(frames, found, strict=True)
    ]


def _as_coco(
    frames: Sequence[Frame], found: Sequence[Found], names: dict[int, str], sure: float, root: epath.Path
) -> Coco:
    images: list[Coco] = []
    annotations: list[Coco] = []
    for number, (frame, each) in enumerate(zip(frames, found, strict=True), start=1):
        name, (height, width) = os.path.relpath(str(frame.image), root), frame.header.size
        images.append({"id": number, "file_name": name, "width": width, "height": height})
        annotations += [
            {"image_id": number, "category_id": row, "bbox": box, "score": score, "iscrowd": int(score < sure)}
            for row, score, box in each._replace(boxes=each.boxes * extent(frame.header.size)).records()
        ]
    return {
        "images": images,
        "annotations": [{"id": number, **each} for number, each in enumerate(annotations, start=1)],
        "categories": [{"id": row, "name": name} for row, name in names.items()],
    }


def _at_size(pretrained: Pretrained, min_size: int | None) -> Pretrained:
    """Enlarged, but never reduced."""
    detector = pretrained.detector
    if not min_size or min_size <= detector.min_size:
        return pretrained
    max_size = detector.max_size * min_size // detector.min_size
    return configured(pretrained, DetectorConfig(min_size=min_size, max_size=max_size))


@hosts.from_first
def _read(path: epath.Path) -> bytes | None:
    with reading(path):
        return path.read_bytes() if path.exists() else None


def _with_boxes(index: Index, document: coco.Document) -> Index:
    """The document's images are the index's frames."""
    annotated = [
        Annotated(frame.id, frame.image, boxes, frame.header.size)
        for frame, boxes in zip(index.frames, document.boxes, strict=True)
    ]
    return replace(build_index(index.split, Listing(annotated, {})), is_model_labelled=True)
