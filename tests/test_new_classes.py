"""DETR's real weights on photographs whose cat goes by a word that COCO lacks. No adapter, to keep it quick."""

import json

import pytest
import torch

from modtr_jax import detectors
from modtr_jax.checkpoints import Checkpoints
from modtr_jax.cli import main
from modtr_jax.detectors.coco import COCO_CLASSES
from tests.cats import HEIGHT, write_set


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cats")
    keys = {
        "data.root": write_set(folder / "mine", "moggy"),
        "report.rgb_root": write_set(folder / "rgb", "cat"),
        "detector.min_size": HEIGHT,
        "train.steps": 2,
    }

    def train(name, **more):
        settings = [f"--config.{key}={value}" for key, value in (keys | more).items()]
        main(["train", "--config", "custom", "--method", "zero_shot", *settings, "--workdir", str(folder / name)])
        return folder / name, json.loads((folder / name / "metrics.json").read_text())

    return train


@pytest.fixture(scope="module")
def extended(train):
    return train("extended")


def test_a_new_class_starts_from_what_the_detector_takes_it_for_and_only_its_row_is_stored(extended):
    workdir, metrics = extended
    assert json.loads((workdir / "config.json").read_text())["head"]["donors"] == [COCO_CLASSES.index("cat")]
    assert metrics["zero_shot"]["per_class"]["moggy"] == 0
    assert metrics["per_class"]["moggy"] > 50
    assert metrics["parameters"]["trainable"] == 257
    with Checkpoints(workdir, read_only=True) as checkpoints:
        assert list(checkpoints.best_variables()["params"]) == ["new_rows"]


def test_the_shared_detector_forgets_nothing(extended):
    rgb = extended[1]["rgb"]
    assert rgb["per_class"]["cat"] > 50
    assert rgb["per_class"] == rgb["zero_shot"]["per_class"]


def test_eval_and_convert_know_the_new_class(extended, detr, tmp_path):
    workdir, metrics = extended
    main(["eval", "--workdir", str(workdir), "--out", str(tmp_path)])
    assert json.loads((tmp_path / "metrics.json").read_text()).items() <= metrics.items()
    main(["convert", str(workdir), "--out", str(tmp_path / "own.safetensors")])
    own = detectors.load(None, tmp_path / "own.safetensors")
    assert own.detector.classes[-1] == "moggy"
    bias, original = (each.variables["params"]["class_labels_classifier"]["bias"] for each in (own, detr))
    assert 0 < abs(bias[91] - original[COCO_CLASSES.index("cat")]) < 0.01
    assert bias[92] == original[91]


def test_a_run_can_start_from_another_runs_detector_and_train_nothing(train, extended):
    keys = {"detector.weights": extended[0], "detector.head": "keep", "report.rgb_root": ""}
    workdir, metrics = train("second", **keys)
    assert metrics["per_class"] == metrics["zero_shot"]["per_class"] == extended[1]["per_class"]
    assert metrics["parameters"]["trainable"] == 0
    main(["eval", "--workdir", str(workdir)])


def test_a_new_head_forgets_and_a_run_of_no_steps_keeps_its_start(train, tmp_path):
    workdir, metrics = train("new", **{"detector.head": "new", "train.steps": 0})
    assert metrics["rgb"]["per_class"]["cat"] == 0
    assert metrics["rgb"]["zero_shot"]["per_class"]["cat"] > 50
    main(["convert", str(workdir), "--out", str(tmp_path / "own.pth")])
    assert torch.load(tmp_path / "own.pth")["class_labels_classifier.weight"].shape == (4, 256)
