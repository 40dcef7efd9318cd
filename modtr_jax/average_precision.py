"""COCO's average precision, by pycocotools, on a 0–100 scale."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from modtr_jax.data.classes import IGNORED, ClassMap
from modtr_jax.data.index import Index
from modtr_jax.predictor import Found

# Each protocol deletes the true boxes of a class up to a height in pixels; detecting one is then a false positive.
PROTOCOLS = {"flir_size_filter": {"person": 50, "bicycle": 10, "car": 10}}


def score(index: Index, classes: ClassMap, found: Sequence[Found], protocols: Sequence[str] = ()) -> dict[str, Any]:
    """The contents of a `metrics.json`. A class without true boxes has no AP, and is not in the mean."""

    def under(deleted_up_to: dict[str, int]) -> dict[str, Any]:
        return _average_precision(_match(index, classes, found, deleted_up_to), classes.names())

    others = {name: under(PROTOCOLS[name]) for name in protocols}
    return {**under({}), "protocols": others, "images": len(found), "split": index.title}


class Outcomes(NamedTuple):
    """The detections that count, matched at an IoU of 0.5."""

    scores: np.ndarray
    is_hit: np.ndarray
    objects: int


def outcomes(index: Index, classes: ClassMap, found: Sequence[Found]) -> Outcomes:
    groups = [each for each in _match(index, classes, found, {}).evalImgs if each]
    scores, matches, is_ignored = (
        np.concatenate([np.atleast_2d(each[key])[0] for each in groups])
        for key in ("dtScores", "dtMatches", "dtIgnore")
    )
    objects = sum(int((each["gtIgnore"] == 0).sum()) for each in groups)
    return Outcomes(scores[is_ignored == 0], matches[is_ignored == 0] > 0, objects)


def _true_boxes(index: Index, classes: ClassMap, deleted_up_to: dict[str, int]) -> list[dict[str, Any]]:
    rows, all_rows = classes.rows(index), list(classes.names())
    annotations = []
    for position, frame in enumerate(index.frames):
        for (x1, y1, x2, y2), row, is_ignored in zip(
            frame.boxes.tolist(), rows[frame.labels].tolist(), frame.is_ignored.tolist(), strict=True
        ):
            box = [x1, y1, x2 - x1, y2 - y1]
            if row == IGNORED:
                annotations += [_annotation(position, each, box, iscrowd=True) for each in all_rows]
            # Rounded, so that a height of 50 is still 50 after a trip through relative coordinates.
            elif row >= 0 and (is_ignored or round(y2 - y1, 2) > deleted_up_to.get(classes.detector_classes[row], 0)):
                annotations.append(_annotation(position, row, box, iscrowd=is_ignored))
    return annotations


def _annotation(position: int, row: int, box: list[float], **fields: float) -> dict[str, Any]:
    return {"image_id": position, "category_id": row, "bbox": box, "area": box[2] * box[3], **fields}


def _match(index: Index, classes: ClassMap, found: Sequence[Found], deleted_up_to: dict[str, int]) -> COCOeval:
    names = classes.names()
    detections = [
        _annotation(position, row, box, score=confidence)
        for position, in_frame in enumerate(found)
        for row, confidence, box in in_frame.select(names).records()
    ]

    def as_coco(annotations: list[dict[str, Any]]) -> COCO:
        coco = COCO()
        coco.dataset = {
            "images": [{"id": position} for position in range(len(found))],
            "categories": [{"id": row} for row in names],
            # From 1, since pycocotools takes a match with id 0 for a miss.
            "annotations": [{**annotation, "id": i} for i, annotation in enumerate(annotations, start=1)],
        }
        coco.createIndex()
        return coco

    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(as_coco(_true_boxes(index, classes, deleted_up_to)), as_coco(detections), "bbox")
        evaluation.params.areaRng, evaluation.params.maxDets = [[0, np.inf]], [100]
        evaluation.evaluate()
    return evaluation


def _average_precision(evaluation: COCOeval, names: dict[int, str]) -> dict[str, Any]:
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation.accumulate()
    precision = evaluation.eval["precision"][..., 0, 0]  # IoU threshold × recall × class

    def mean(values: np.ndarray) -> float | None:
        return 100 * float(values[values >= 0].mean()) if (values >= 0).any() else None

    per_class = {names[row]: mean(precision[..., i]) for i, row in enumerate(sorted(names))}
    return {"AP": mean(precision), "AP50": mean(precision[0]), "AP75": mean(precision[5]), "per_class": per_class}
