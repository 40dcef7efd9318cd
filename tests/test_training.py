"""The paper's config, made small, from a folder in FLIR aligned's layout to predictions."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import modtr_jax
from modtr_jax import runs, train_loop
from modtr_jax.checkpoints import Checkpoints, History
from modtr_jax.cli import main
from modtr_jax.detectors.detector import Pretrained
from modtr_jax.train_step import TrainState
from modtr_jax.weight_tree import part
from tests import sets

CONFIG = str(Path(__file__).parents[1] / "configs/flir_retinanet.py")
SMALL = {
    "detector.min_size": 64,
    "detector.max_size": 96,
    "translator.encoder": "resnet18",
    "train.batch_size": 2,
    "train.steps": 4,
    "train.lr": 1e-3,
    "train.log_every": 1,
}


def command(name, root, *more, **overrides):
    settings = [f"--config.{key}={value}" for key, value in (SMALL | {"data.root": root} | overrides).items()]
    main([name, "--config", CONFIG, *settings, *map(str, more)])


def read(path):
    text = path.read_text()
    return [json.loads(line) for line in text.splitlines()] if path.suffix == ".jsonl" else json.loads(text)


def best_variables(workdir):
    with Checkpoints(workdir, read_only=True) as checkpoints:
        return checkpoints.best_variables()


@pytest.fixture(scope="module")
def root(tmp_path_factory, official_retinanet_file):
    """The detector's weights are random, so the test frames are labelled with what it finds in them."""
    root = tmp_path_factory.mktemp("flir")
    train, test = sets.scenes(10), sets.scenes(5, 10)
    train[0].boxes.append(("dog", 1, 1, 9, 9))
    sets.write_flir_aligned(root, train, test)
    command("eval", root, "--out", root / ".labels")
    for detection in read(root / ".labels/detections.json")[::2]:
        x, y, width, height = detection["bbox"]
        (scene,) = (scene for scene in test if f"FLIR_{scene.name}_PreviewData" == detection["image_id"])
        scene.boxes.append((detection["category_id"], x, y, x + width, y + height))
    return sets.write_flir_aligned(root, train, test)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, root):
    """The run's folder, and the frozen weights that its steps were given, as they are afterwards."""
    workdir, seen = tmp_path_factory.mktemp("run"), {}
    make = train_loop.make_train_step

    def watched(*arguments):
        step = make(*arguments)
        return lambda state, frozen, batch: step(state, seen.setdefault("frozen", frozen), batch)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(train_loop, "make_train_step", watched)
        command("train", root, "--workdir", workdir)
    return workdir, jax.device_get(seen["frozen"])


@pytest.fixture
def run(trained):
    return trained[0]


def test_a_run_records_what_it_did(run, retinanet):
    record, metrics, log = (read(run / name) for name in ("config.json", "metrics.json", "metrics.jsonl"))
    assert record["class_mapping"] == {"person": "person", "bicycle": "bicycle", "car": "car", "dog": "drop"}
    assert (record["detector_hash"], record["device_count"], len(record["held_out"])) == (retinanet.digest, 2, 2)
    assert (metrics["split"], metrics["images"], metrics["parameters"]["trainable"]) == ("test", 5, 14_328_499)
    assert metrics["protocols"].keys() == metrics["zero_shot"]["protocols"].keys() == {"flir_size_filter"}
    assert [line["step"] for line in log] == [1, 2, 3, 4]
    assert [line["step"] for line in log if "val_AP50" in line] == [2, 4]
    assert all(0 < line[key] < np.inf for line in log for key in ("loss", "grad_norm"))
    assert Image.open(run / "examples.png").width > 1000


def test_a_batch_smaller_than_the_devices_trains_on_some_of_them(tiny_models, tmp_path):
    config = runs.read_record(tiny_models.adapter).config
    modtr_jax.train(replace(config, train=replace(config.train, batch_size=1, steps=2)), tmp_path)
    assert runs.read_record(tmp_path).device_count == 1 < jax.device_count()
    assert read(tmp_path / "metrics.jsonl")[-1]["step"] == 2


def test_training_lowers_the_loss(run):
    losses = [line["loss"] for line in read(run / "metrics.jsonl")]
    assert sum(losses[2:]) < sum(losses[:2])


def test_the_detector_is_bit_identical_afterwards_and_is_not_stored(trained, retinanet):
    workdir, frozen = trained
    assert Pretrained(retinanet.detector, part(frozen, "detector")).digest == retinanet.digest
    assert {name for tree in best_variables(workdir).values() for name in tree} == {"translator"}


def test_eval_repeats_the_runs_scores_and_the_zero_shot_ones(run, root, tmp_path):
    metrics = read(run / "metrics.json")
    main(["eval", "--workdir", str(run), "--out", str(tmp_path / "adapted")])
    assert read(tmp_path / "adapted/metrics.json").items() <= metrics.items()
    assert read(tmp_path / "adapted/detections.json") == read(run / "detections.json") != []
    command("eval", root, "--out", tmp_path / "bare")
    assert read(tmp_path / "bare/metrics.json") == metrics["zero_shot"]
    assert metrics["zero_shot"]["AP"] > 1


def test_predict_finds_what_eval_does_and_a_bad_file_loses_nothing(run, root, tmp_path, capsys):
    expected = read(run / "detections.json")
    expected = [detection for detection in expected if detection["image_id"] == expected[0]["image_id"]]
    grey = Image.open(root / f"JPEGImages/{expected[0]['image_id']}.jpeg")
    sets.write(tmp_path / "in/broken.jpg", "not an image")
    grey.convert("RGBA").save(tmp_path / "in/frame.png")
    with pytest.raises(SystemExit, match="2"):
        main(["predict", str(tmp_path / "in"), "--model", str(run), "--threshold", "0", "--out", str(tmp_path / "out")])
    assert "broken.jpg" in capsys.readouterr().err
    found = read(tmp_path / "out/detections.json")
    assert [(each["file"], each["label"]) for each in found] == [
        (str(tmp_path / "in/frame.png"), each["category_id"]) for each in expected
    ]
    np.testing.assert_allclose([each["bbox"] for each in found], [each["bbox"] for each in expected], atol=0.01)
    assert Image.open(tmp_path / "out/frame.png.boxes.jpg").size == grey.size


def test_an_interrupted_run_resumes_to_the_same_result(run, root, tmp_path, monkeypatch):
    shard_batch, steps = train_loop.shard_batch, iter(range(1, 99))

    def interrupt_the_fourth(*arguments):
        if next(steps) == 4:
            raise KeyboardInterrupt
        return shard_batch(*arguments)

    monkeypatch.setattr(train_loop, "shard_batch", interrupt_the_fourth)
    with pytest.raises(SystemExit, match="130"):
        command("train", root, "--workdir", tmp_path)
    command("train", root, "--workdir", tmp_path)
    assert next(steps) == 7  # only steps 3 and 4 ran again
    assert read(tmp_path / "metrics.jsonl") == read(run / "metrics.jsonl")
    np.testing.assert_equal(best_variables(tmp_path), best_variables(run))


def test_another_experiment_is_refused_and_the_run_is_left_alone(run, root, tmp_path, capsys):
    before = {path: path.stat().st_mtime_ns for path in run.rglob("*")}
    relabelled = shutil.copytree(root, tmp_path / "relabelled")
    sets.write(relabelled / "Annotations/FLIR_frame_1_PreviewData.xml", sets.voc_xml(sets.scenes(1)[0]))
    for folder, overrides, cause in ((root, {"train.lr": 0.5}, "train.lr: 0.001 → 0.5"), (relabelled, {}, "the data")):
        with pytest.raises(SystemExit, match="2"):
            command("train", folder, "--workdir", run, **overrides)
        assert cause in capsys.readouterr().err
    assert {path: path.stat().st_mtime_ns for path in run.rglob("*")} == before


def test_a_run_refuses_other_detector_weights_and_a_later_format(run, monkeypatch):
    config = runs.read_record(run).config
    with pytest.raises(modtr_jax.UsageError, match="other detector weights"):
        modtr_jax.evaluate(replace(config, detector=replace(config.detector, norm_eps=1e-3)), run)
    monkeypatch.setattr(runs, "FORMAT_VERSION", 0)
    with pytest.raises(modtr_jax.UsageError, match="Upgrade"):
        modtr_jax.evaluate(workdir=run)


def test_the_best_and_the_latest_checkpoint_are_kept(tmp_path):
    with Checkpoints(tmp_path) as checkpoints:
        for step, best in ((1, 1), (2, 2), (3, 2), (4, 2)):
            state = TrainState({"params": {"w": np.full(2, step)}}, (np.full(2, -step),))
            checkpoints.save(state, History(step, best))
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == ["2", "4"]
    assert best_variables(tmp_path)["params"]["w"].tolist() == [2, 2]
