"""Detections written as rows of x1, y1, x2, y2, score and the class's row."""

import numpy as np

from modtr_jax.predictor import Found


def found(*detections):
    table = np.array(detections, np.float32).reshape(-1, 6)
    return Found(table[:, :4], table[:, 4], table[:, 5].astype(int))
