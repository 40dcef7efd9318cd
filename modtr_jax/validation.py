"""Scores and a threshold on the val splits of a run's sets."""

import statistics
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from modtr_jax.average_precision import outcomes
from modtr_jax.data.classes import ClassMap
from modtr_jax.data.index import Index
from modtr_jax.detectors.structures import Variables
from modtr_jax.method import Method
from modtr_jax.predictor import Found
from modtr_jax.scoring import Scored, detect_and_score
from modtr_jax.threshold import Threshold, best_threshold


class Validation:
    def __init__(self, method: Method, indices: Sequence[Index], classes: ClassMap) -> None:
        self._method, self._indices, self._classes = method, indices, classes
        self._latest: tuple[Variables, list[Scored]] | None = None

    def scores(self, variables: Variables) -> dict[str, Any]:
        """Each set counts alike."""
        scored = self._scored(variables)
        return {name: statistics.mean(each.scores[name] for each in scored) for name in ("AP", "AP50", "AP75")}

    def threshold(self, variables: Variables) -> Threshold:
        by_set = zip(self._indices, self._scored(variables), strict=True)
        return best_threshold(outcomes(index, self._classes, scored.found) for index, scored in by_set)

    def found(self, variables: Variables, index: Index) -> list[Found] | None:
        """The detections on `index`, if it is one of the val splits."""
        return self._scored(variables)[self._indices.index(index)].found if index in self._indices else None

    def _scored(self, variables: Variables) -> list[Scored]:
        """The best variables are often the latest, which then need no second pass."""
        if not self._latest or not all(map(np.array_equal, *map(jax.tree.leaves, (variables, self._latest[0])))):
            predictor, is_first = self._method.predictor(variables), not self._latest
            scored = [
                detect_and_score(predictor, index, self._classes, "Validating", compiles=is_first)
                for index in self._indices
            ]
            # A copy: on the CPU these are views of buffers that the next step overwrites.
            self._latest = jax.tree.map(np.array, variables), scored
        return self._latest[1]
