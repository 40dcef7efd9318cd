"""The score below which detections are not reported."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from modtr_jax import UsageError
from modtr_jax.average_precision import Outcomes


@dataclass(frozen=True)
class Threshold:
    score: float = 0.5
    precision: float | None = None
    """On val, at an IoU of 0.5 and over all classes together; None if the score was not chosen there."""
    recall: float | None = None

    def __str__(self) -> str:
        if self.precision is None:
            return f"{self.score:g}, not chosen on val"
        return f"{self.score:.3f}, with a precision of {self.precision:.1%} and a recall of {self.recall:.1%} on val"

    def unless(self, score: float | None) -> float:
        """A user's own score comes first."""
        if score is not None and not 0 <= score <= 1:
            raise UsageError(f"The threshold is {score:g}, but scores run from 0 to 1.")
        return self.score if score is None else score


def best_threshold(sets: Iterable[Outcomes]) -> Threshold:
    """The one with the highest F1. It lies halfway between two detections' scores, so rounding does not move it."""
    by_set = list(zip(*sets, strict=True))
    scores, is_hit, objects = np.concatenate(by_set[0]), np.concatenate(by_set[1]), sum(by_set[2])
    if not is_hit.any():
        return Threshold()
    order = np.argsort(-scores)
    scores, hits, reported = scores[order], is_hit[order].cumsum(), np.arange(1, len(scores) + 1)
    next_scores = np.append(scores[1:], -scores[-1] - 1)
    best = int(np.where(next_scores < scores, hits / (reported + objects), 0).argmax())
    halfway = max(float(scores[best] + next_scores[best]) / 2, 0)
    return Threshold(round(halfway, 7), float(hits[best] / reported[best]), float(hits[best] / objects))
