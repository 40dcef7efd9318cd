"""The picture that closes a run: inputs, translations and detections."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from modtr_jax.data.classes import ClassMap
from modtr_jax.data.images import Size
from modtr_jax.data.index import Index
from modtr_jax.detectors.transform import extent
from modtr_jax.drawing import LabelledBox, picture, sheet
from modtr_jax.predictor import Found, Predictor

_FRAMES, _SIDE, _THRESHOLD = 4, 448, 0.5


def comparison_sheet(
    index: Index, classes: ClassMap, adapted: Predictor, zero_shot: Sequence[Found], found: Sequence[Found]
) -> Image.Image:
    """Frames with objects, evenly spaced over the split and not chosen by their results."""
    rows, names = classes.rows(index), classes.names()
    with_objects = [i for i, frame in enumerate(index.frames) if (rows[frame.labels] >= 0).any()]
    cells = []
    for choice in np.unique(np.linspace(0, len(with_objects) - 1, _FRAMES).astype(int)):
        position = with_objects[choice]
        frame = index.frames[position]
        pixels = adapted.reader.read(frame)
        truths = [
            (box, names[row], row)
            for box, row in zip(frame.relative_boxes, rows[frame.labels].tolist(), strict=True)
            if row >= 0
        ]
        before, after = (
            labelled(each[position].select(names, _THRESHOLD), frame.header.size, names) for each in (zero_shot, found)
        )
        cells += [
            (
                f"Input, with {'model-made' if index.is_model_labelled else 'its'} labels",
                picture(pixels, truths, _SIDE),
            ),
            (f"Zero-shot detections, score over {_THRESHOLD}", picture(pixels, before, _SIDE)),
            (
                f"Translation and its detections, score over {_THRESHOLD}",
                picture(adapted.translate(frame), after, _SIDE),
            ),
        ]
    return sheet(cells, columns=3)


def labelled(found: Found, size: Size, names: dict[int, str]) -> list[LabelledBox]:
    """Detections for drawing, the surest last so that it ends on top."""
    boxes = (found.boxes / extent(size)).tolist()
    details = zip(boxes, found.scores.tolist(), found.rows.tolist(), strict=True)
    return [(box, f"{names[row]} {score:.2f}", row) for box, score, row in details][::-1]
