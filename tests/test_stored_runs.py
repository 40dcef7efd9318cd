"""A run and a bundle of each released format still opens. The files in stored/ are never written again."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import jax
import pytest

import modtr_jax
from modtr_jax import bundle
from modtr_jax.checkpoints import Checkpoints
from modtr_jax.cli import main
from modtr_jax.method import load_run
from modtr_jax.optimizer import make_optimizer
from modtr_jax.runs import FORMAT_VERSION, earlier_record, read_record
from modtr_jax.train_step import TrainState
from tests.cats import write_set

STORED = Path(__file__).parent / "stored"


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def run(request, tmp_path):
    """DETR with a new class, an adapter and a moving average, after two steps."""
    shutil.unpack_archive(STORED / f"run_format_{request.param}.zip", tmp_path / "run")
    return tmp_path / "run"


def test_it_gives_the_detections_that_it_gave(run, tmp_path):
    root = write_set(tmp_path / "cats", "moggy")
    main(["eval", "--workdir", str(run), f"--config.data.root={root}", "--out", str(tmp_path)])
    now, then = (json.loads((folder / "detections.json").read_text()) for folder in (tmp_path, run))
    now, then = ([each for each in found if each["score"] > 0.5] for found in (now, then))
    assert "moggy" in {each["category_id"] for each in then}
    for ours, stored in zip(now, then, strict=True):
        assert ours == stored | {
            "score": pytest.approx(stored["score"], abs=2e-3),
            "bbox": pytest.approx(stored["bbox"], abs=0.5),
        }


@pytest.mark.parametrize("version", range(1, bundle.FORMAT_VERSION + 1))
def test_a_bundle_gives_the_detections_of_its_run(version, tmp_path):
    """Each was exported from the first stored run."""
    shutil.unpack_archive(STORED / "run_format_1.zip", tmp_path / "run")
    images = sorted(write_set(tmp_path / "cats", "moggy").glob("JPEGImages/test*"))
    found = modtr_jax.load(STORED / f"bundle_format_{version}.safetensors")(images)
    assert found == modtr_jax.load(tmp_path / "run")(images)
    assert "moggy" in [each["label"] for each in found[1]]


def test_it_is_the_same_experiment_as_one_with_the_defaults_of_newer_keys(run):
    record = read_record(run)

    def with_whitening(directions):
        return replace(record, config=replace(record.config, train=replace(record.config.train, whiten=directions)))

    assert earlier_record(run, with_whitening(0)) == record
    with pytest.raises(modtr_jax.UsageError, match=r"train\.whiten: 0 → 4"):
        earlier_record(run, with_whitening(4))


def test_it_can_resume(run):
    record = read_record(run)
    start, _ = load_run(run, record, record.config, record.scaling)[0].start()
    with Checkpoints(run, read_only=True) as checkpoints:
        state, history = checkpoints.resume(
            TrainState(start, make_optimizer(record.config.train, 2).init(start["params"]), start)
        )
    assert history.step == 2
    assert all(leaf.any() for leaf in jax.tree.leaves(state.optimizer))
