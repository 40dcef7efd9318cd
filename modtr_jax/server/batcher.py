"""Takes requests from any thread, and runs them in batches on one."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

from modtr_jax.predictor import Input, Prediction, Predictor


class _Job(NamedTuple):
    predictor: Predictor
    input: Input
    with_translation: bool
    result: Future[Prediction]


class Batcher:
    """No request waits for company: a batch is the oldest one, and what has queued for its model and canvas."""

    def __init__(self, observe_batch: Callable[[int], None]) -> None:
        self._observe_batch = observe_batch
        self._waiting: list[_Job] = []
        self._changed = threading.Condition()
        self._merged: Predictor | None = None

    def submit(self, predictor: Predictor, read: Input, with_translation: bool) -> Future[Prediction]:
        """Cancelling the future takes the request out of the queue."""
        job = _Job(predictor, read, with_translation, Future())
        with self._changed:
            self._waiting = [*(each for each in self._waiting if not each.result.cancelled()), job]
            self._changed.notify()
        return job.result

    def run_one(self, timeout: float) -> None:
        """Runs a batch, unless none arrives in time."""
        if not (jobs := self._take(timeout)):
            return
        predictor = jobs[0].predictor
        # Only one adapter at a time has its kernels merged, so that a further one costs only its own weights.
        if predictor.merges and predictor is not self._merged:
            if self._merged:
                self._merged.drop_merged()
            self._merged = predictor
        self._observe_batch(len(jobs))
        try:
            predictions = list(predictor.stream([job.input for job in jobs], any(job.with_translation for job in jobs)))
        except Exception as error:
            for job in jobs:
                job.result.set_exception(error)
        else:
            for job, prediction in zip(jobs, predictions, strict=True):
                job.result.set_result(prediction)

    def _take(self, timeout: float) -> list[_Job]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting, timeout)
            batch: list[_Job] = []
            queued, self._waiting = self._waiting, []
            for job in queued:
                is_alike = not batch or (job.predictor, job.input.canvas) == (batch[0].predictor, batch[0].input.canvas)
                if not is_alike or len(batch) == job.predictor.batch_size:
                    self._waiting.append(job)
                elif job.result.set_running_or_notify_cancel():
                    batch.append(job)
            return batch
