import itertools
import json
import os
import resource
import signal
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from modtr_jax import UsageError, train_loop
from modtr_jax.checkpoints import Checkpoints, History
from modtr_jax.config import TensorFactConfig, TrainConfig
from modtr_jax.data.pipeline import Batch
from modtr_jax.detectors.structures import LossTerm
from modtr_jax.stopping import Stopped
from modtr_jax.train_loop import fit
from modtr_jax.train_step import TrainState
from tests.oracles import random_targets


class Slope:
    """A loss that pushes one weight down, by the rate at each step, unless the batch's boxes are infinite."""

    tensorfact = TensorFactConfig()

    def loss(self, variables, pixels, targets, axis_name):
        return {"term": LossTerm(variables["params"]["w"] * targets.boxes.sum(), 1.0)}, {}


class Batches:
    steps_per_epoch = 2

    def __init__(self, broken=(), signals=None):
        self.broken, self.signals = broken, signals or {}

    def between(self, start, stop):
        for step in range(start + 1, stop + 1):
            for number in self.signals.get(step, ()):
                os.kill(os.getpid(), number)
            targets = random_targets([1, 1], 8, 8)
            targets.boxes[0, 0] = np.inf if step in self.broken else 1
            yield Batch(np.zeros((2, 8, 8, 1), np.uint8), *targets)


def fit_slope(folder, config, scores, batches):
    """The weight at each validation, and the one that the run ends with."""
    weights, scores = [], iter(scores)

    def validate(variables):
        weights.append(float(variables["params"]["w"]))
        return {"AP": -len(weights), "AP50": next(scores), "AP75": 0}

    with Checkpoints(folder) as checkpoints:
        fit(Slope(), config, {"params": {"w": np.zeros((), np.float32)}}, {}, batches, validate, checkpoints, folder)
        return weights, float(checkpoints.best_variables()["params"]["w"])


@pytest.mark.parametrize(("steps_per_epoch", "steps"), [(1.5, 15), (40, 125), (130, 130)])
def test_auto_epochs_show_750_images_in_one_to_ten_passes_and_validate_once(tmp_path, steps_per_epoch, steps):
    batches = Batches()
    batches.steps_per_epoch = steps_per_epoch
    assert len(fit_slope(tmp_path, TrainConfig(epochs="auto", batch_size=6), [1], batches)[0]) == 1
    assert json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])["step"] == steps


def test_the_minutes_add_up_over_a_runs_starts(tmp_path, monkeypatch):
    clock = itertools.count(0, 60)
    monkeypatch.setattr(train_loop, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    with pytest.raises(Stopped):
        fit_slope(tmp_path, TrainConfig(steps=2), [], Batches(signals={1: [signal.SIGTERM]}))
    fit_slope(tmp_path, TrainConfig(steps=2), [1], Batches())
    assert json.loads((tmp_path / "timing.json").read_text()) == {"minutes": 2}


def test_training_stops_when_patience_runs_out_and_ends_with_the_best(tmp_path):
    config = TrainConfig(epochs=50, patience=2, select_by="AP50")
    weights, best = fit_slope(tmp_path, config, [1, 0, 5, 5, 4, 9], Batches())
    assert len(set(weights)) == 5
    assert best == weights[2]
    assert fit_slope(tmp_path, config, [], Batches()) == ([], best)


@pytest.mark.parametrize(
    ("broken", "outcome"),
    [(range(2, 11), nullcontext()), (range(2, 12), pytest.raises(UsageError, match="10 steps in a row"))],
)
def test_steps_that_are_not_finite_are_skipped_until_they_persist(tmp_path, broken, outcome):
    with outcome:
        _, best = fit_slope(tmp_path, TrainConfig(steps=14, validate_every=14), [1], Batches(broken))
        assert -1e-3 < best < 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_the_step_and_the_run_resumes_to_the_same_result(tmp_path, number):
    config, handler = TrainConfig(steps=9, validate_every=9, log_every=2), signal.getsignal(number)
    with pytest.raises(Stopped) as stop:
        fit_slope(tmp_path / "stopped", config, [], Batches(signals={5: [number]}))
    assert (stop.value.exit_status, signal.getsignal(number)) == (128 + number, handler)
    assert [path.name for path in (tmp_path / "stopped/checkpoints").iterdir()] == ["5"]
    assert fit_slope(tmp_path / "stopped", config, [1], Batches()) == fit_slope(
        tmp_path / "whole", config, [1], Batches()
    )
    assert (tmp_path / "stopped/metrics.jsonl").read_text() == (tmp_path / "whole/metrics.jsonl").read_text()


def test_the_moving_average_is_what_is_kept_and_it_resumes_with_sgds_momentum(tmp_path):
    plain = TrainConfig(steps=6, validate_every=1, optimizer="sgd", lr=1e-3)
    weights, _ = fit_slope(tmp_path / "plain", plain, range(6), Batches())
    expected = 0
    for updates, weight in enumerate(weights, start=1):
        expected += (1 - min(0.3, updates / (updates + 9))) * (weight - expected)

    averaged = replace(plain, ema=0.3, validate_every=6)
    with pytest.raises(Stopped):
        fit_slope(tmp_path / "averaged", averaged, [], Batches(signals={3: [signal.SIGTERM]}))
    assert fit_slope(tmp_path / "averaged", averaged, [1], Batches())[1] == pytest.approx(expected, rel=1e-5)
    assert expected != pytest.approx(weights[-1], rel=1e-3)


def test_a_second_ctrl_c_does_not_wait(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fit_slope(tmp_path, TrainConfig(steps=9, validate_every=9), [], Batches(signals={5: [signal.SIGINT] * 2}))
    assert list((tmp_path / "checkpoints").iterdir()) == []


def test_a_log_in_a_bucket_is_uploaded_with_each_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr("modtr_jax.metrics_log.is_remote", lambda path: True)
    config = TrainConfig(steps=9, validate_every=9, checkpoint_every=3, log_every=1)
    with pytest.raises(KeyboardInterrupt):
        fit_slope(tmp_path, config, [], Batches(signals={6: [signal.SIGINT] * 2}))
    assert [json.loads(line)["step"] for line in (tmp_path / "metrics.jsonl").read_text().splitlines()] == [1, 2, 3]


def test_running_out_of_memory_names_the_settings_that_help(tmp_path, monkeypatch):
    monkeypatch.setattr(train_loop, "make_train_step", lambda *_: lambda *_: jax.numpy.zeros(2**50).block_until_ready())
    with pytest.raises(UsageError, match=r"train\.accumulate"):
        fit_slope(tmp_path, TrainConfig(), [], Batches())


def test_a_write_that_finds_no_room_leaves_the_last_checkpoint_whole(tmp_path):
    def state(seed):
        return TrainState({"params": {"w": np.random.default_rng(seed).random(500_000)}}, (np.zeros(1),))

    with Checkpoints(tmp_path) as checkpoints:
        checkpoints.save(state(1), History(1))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        with pytest.raises(UsageError, match="could not be written"), Checkpoints(tmp_path) as checkpoints:
            checkpoints.save(state(2), History(2))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with Checkpoints(tmp_path) as checkpoints:
        resumed, history = checkpoints.resume(state(0))
    assert history.step == 1
    np.testing.assert_equal(resumed.variables, state(1).variables)
