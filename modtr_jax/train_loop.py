"""The loop around the train step: logging, validation, early stopping and checkpoints."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from etils import epath

from modtr_jax import UsageError, hosts
from modtr_jax.checkpoints import Checkpoints, History
from modtr_jax.config import TrainConfig
from modtr_jax.data.pipeline import TrainingBatches
from modtr_jax.detectors.structures import Variables
from modtr_jax.devices import data_mesh, replicate
from modtr_jax.memory import return_freed_memory
from modtr_jax.metrics_log import MetricsLog
from modtr_jax.model import Model
from modtr_jax.optimizer import make_optimizer
from modtr_jax.runs import TIMING
from modtr_jax.stopping import Stopped, StopRequest
from modtr_jax.storage import write_json
from modtr_jax.terminal import note, progress
from modtr_jax.train_step import TrainState, make_train_step, shard_batch

_MAX_SKIPS_IN_A_ROW = 10
_AUTO_IMAGES, _MOST_AUTO_EPOCHS = 750, 10


def fit(
    model: Model,
    config: TrainConfig,
    trainable: Variables,
    frozen: Variables,
    batches: TrainingBatches,
    validate: Callable[[Variables], dict[str, Any]],
    checkpoints: Checkpoints,
    workdir: epath.Path,
) -> None:
    """Trains from the latest checkpoint, or from `trainable`, until the last step or until patience runs out."""
    steps, validate_every = _lengths(config, batches.steps_per_epoch)
    mesh, optimizer = data_mesh(config.batch_size), make_optimizer(config, max(steps, 1), model.tensorfact)
    average = jax.tree.map(np.array, trainable) if config.ema else None
    state, history = checkpoints.resume(TrainState(trainable, jax.jit(optimizer.init)(trainable["params"]), average))
    if steps == 0 and checkpoints.are_none():
        checkpoints.save(state, history)
        return
    if history.step == steps or history.validations_since_best == config.patience:
        note("This run has finished training already.")
        return
    if history.step:
        note(f"Resuming after step {history.step}.")
    state, frozen = replicate((state, frozen), mesh)
    train_step = make_train_step(model, optimizer, mesh, config)
    poll = hosts.Poll(mesh)

    with (
        _naming_remedies_for_memory(config.batch_size // mesh.size),
        StopRequest() as stop,
        MetricsLog(workdir, history.step) as log,
        progress("Training", steps, "steps", history.step) as advance,
    ):
        unread: list[tuple[int, Any]] = []

        def read(step: int, measurements: Any, validation: dict[str, float]) -> None:
            values = {name: float(value) for name, value in jax.device_get(measurements).items()}
            _count_skip(history, bool(values.pop("skipped")))
            if step == 1 or step % config.log_every == 0 or validation:
                log.write(step, {**values, "skipped_steps": history.skipped_steps, **validation})
            advance(1, f"loss {values['loss']:.3f}")

        first_step, started = history.step + 1, time.monotonic() - history.seconds
        for step, batch in enumerate(batches.between(history.step, steps), start=first_step):
            state, measurements = train_step(state, frozen, shard_batch(batch, config.accumulate, mesh))
            if step == first_step:
                return_freed_memory()
            history.step = step
            # A step's measurements are read while the next one runs, so that an accelerator never waits.
            if unread:
                read(*unread.pop(), {})
            is_validated = step % validate_every == 0 or step == steps
            must_stop = poll.cast(stop.signal_number)
            if is_validated or must_stop or step % config.checkpoint_every == 0:
                scores = validate(jax.device_get(state.result)) if is_validated else None
                read(step, measurements, _judge(scores, config, history) if scores else {})
                log.flush()
                history.seconds = time.monotonic() - started
                checkpoints.save(state, history)
            else:
                unread.append((step, measurements))
            if history.validations_since_best == config.patience:
                note(f"Stopping early: the best {config.select_by} is still that of step {history.best_step}.")
                break
            if must_stop:
                break
        checkpoints.wait()
        if hosts.is_first():
            write_json(workdir / TIMING, {"minutes": history.seconds / 60})
        if signal_number := max(hosts.gather(stop.signal_number)):
            note(f"Stopped, and saved step {history.step}. The same command resumes there.")
            raise Stopped(signal_number)
    if history.skipped_steps:
        note(f"{history.skipped_steps} steps were skipped because their loss or gradient was not finite.")


def _lengths(config: TrainConfig, steps_per_epoch: float) -> tuple[int, int]:
    """The updates in all, and between validations."""
    if config.epochs == "auto":
        enough = _AUTO_IMAGES / (config.batch_size * config.accumulate)
        steps = between = math.ceil(np.clip(enough, steps_per_epoch, _MOST_AUTO_EPOCHS * steps_per_epoch))
    else:
        steps, between = math.ceil(config.epochs * steps_per_epoch), math.ceil(steps_per_epoch)
    return steps if config.steps is None else config.steps, config.validate_every or between


@contextmanager
def _naming_remedies_for_memory(images_per_device: int) -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise UsageError(
            f"A device ran out of memory, with {images_per_device} images on each. Lower "
            "train.batch_size and raise train.accumulate alike, set train.precision=bfloat16, or lower "
            "detector.min_size or translator.max_size. Other settings need another --workdir."
        ) from error


def _judge(scores: dict[str, Any], config: TrainConfig, history: History) -> dict[str, float]:
    """Updates the history with a validation's scores, and returns them for the log."""
    is_best = history.best_score is None or scores[config.select_by] > history.best_score
    if is_best:
        history.best_step, history.best_score = history.step, scores[config.select_by]
    history.validations_since_best = 0 if is_best else history.validations_since_best + 1
    note(f"Step {history.step}: val AP {scores['AP']:.2f}, AP50 {scores['AP50']:.2f}{' (best so far)' * is_best}")
    return {f"val_{name}": scores[name] for name in ("AP", "AP50", "AP75")}


def _count_skip(history: History, was_skipped: bool) -> None:
    history.skipped_steps += was_skipped
    history.skipped_in_a_row = history.skipped_in_a_row + 1 if was_skipped else 0
    if history.skipped_in_a_row >= _MAX_SKIPS_IN_A_ROW:
        raise UsageError(
            f"The loss or its gradient was not finite for {history.skipped_in_a_row} steps in a row, which were "
            "skipped. Lower train.lr, or set train.clip_norm."
        )
