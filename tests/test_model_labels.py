"""Training without labels. A stand-in for the detections finds the scenes' rectangles, where that matters."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import modtr_jax
from modtr_jax import UsageError, model_labels
from modtr_jax.config import Config, DetectorConfig, TensorFactConfig, TrainConfig, TranslatorConfig
from modtr_jax.data import DataError
from modtr_jax.data.config import DataConfig, SplitFiles
from modtr_jax.data.dataset import Dataset
from tests import sets
from tests.detections import found

SCENES = {scene.name: scene for split in sets.SPLITS.values() for scene in split}
UNPAIRED = ("frame_0", "frame_8")


class Finder:
    """In RGB it sees only a scene's first object. In thermal it sees only the second, and is unsure of bicycles."""

    def __init__(self, *_):
        pass

    def detect_all(self, frames, advance):
        return [self.detect(frame) for frame in frames]

    def detect(self, frame):
        is_rgb, scale = frame.header.channels == 3, frame.header.size[0] / sets.HEIGHT
        seen = SCENES[frame.image.stem].boxes[not is_rgb :][:1]
        return found(
            *(
                [*np.multiply(box, scale), 0.99 if is_rgb or name != "bicycle" else 0.4, sets.CLASSES.index(name)]
                for name, *box in seen
            )
        )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A labelled set, the same frames without labels, and RGB twins at twice the size."""
    folder = tmp_path_factory.mktemp("pairs")
    sets.write_coco(folder / "labelled")
    for split, scenes in sets.SPLITS.items():
        for name, pixels, _ in scenes:
            sets.write(folder / "bare" / f"{split}2017" / f"{name}.png", pixels)
            if name not in UNPAIRED:
                twin = Image.fromarray(pixels).convert("RGB").resize((2 * sets.WIDTH, 2 * sets.HEIGHT))
                sets.write(folder / "rgb" / f"{split}2017" / f"{name}.jpg", np.asarray(twin))
    return folder


@pytest.fixture(scope="module")
def train(folder, tiny_models):
    def train(name, root="labelled", finder=Finder, **data):
        config = Config(
            data=replace(DataConfig(str(folder / root), paired_root=str(folder / "rgb"), labels="model"), **data),
            detector=DetectorConfig("tiny", str(tiny_models.weights), min_size=64, max_size=96, head="extend"),
            translator=TranslatorConfig(kind="none"),
            tensorfact=TensorFactConfig(rank=2),
            train=TrainConfig(steps=3, batch_size=2),
        )
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(model_labels, "bare_predictor", finder)
            return modtr_jax.train(config, folder / name)

    return train


@pytest.fixture(scope="module")
def metrics(train):
    return train("run")


def test_the_run_keeps_both_sides_boxes_as_coco_json_with_the_unsure_ones_ignored(folder, metrics):
    files = SplitFiles(str(folder / "run/model_labels/train.json"), ".")
    index = Dataset(DataConfig(str(folder / "labelled"), train=files)).checked("train")
    assert [frame.image.stem for frame in index.frames] == [f"frame_{number}" for number in range(1, 8)]
    for frame in index.frames:
        names = [list(index.classes)[label] for label in frame.labels]
        boxes = list(zip(names, *frame.boxes.T.tolist(), frame.is_ignored.tolist(), strict=True))
        truths = enumerate(SCENES[frame.image.stem].boxes)
        assert sorted(boxes) == sorted((*box, i == 1 and box[0] == "bicycle") for i, box in truths)
    assert (metrics["split"], metrics["images"]) == ("test", 5)


def test_the_sets_own_labels_play_no_part_and_a_score_on_model_labels_says_so(folder, train, metrics):
    without = train("unlabelled", "bare")
    assert (folder / "unlabelled/metrics.jsonl").read_text() == (folder / "run/metrics.jsonl").read_text()
    assert (without["split"], without["images"]) == ("model-labelled val", 3)


def test_a_run_resumes_with_its_stored_labels_wherever_the_twins_have_moved(folder, train, metrics):
    shutil.copytree(folder / "rgb", folder / "moved")
    assert train("run", finder=None, paired_root=str(folder / "moved")) == metrics
    (folder / "moved/train2017/frame_1.jpg").write_bytes((folder / "rgb/train2017/frame_2.jpg").read_bytes())
    with pytest.raises(UsageError, match=r"another experiment \(the data"):
        train("run", paired_root=str(folder / "moved"))


def test_the_detector_itself_labels_and_says_when_it_is_sure_of_nothing(folder, train):
    real = model_labels.bare_predictor
    with pytest.raises(UsageError, match="sure of nothing in the 7 paired frames of train"):
        train("real", finder=real, sure_score=1.0)
    train("real", "bare", finder=real, sure_score=0.3)
    assert json.loads((folder / "real/model_labels/val.json").read_text())["annotations"]


@pytest.mark.parametrize(("label_size", "expected"), [(32, (64, 96)), (128, (128, 192))])
def test_the_detector_labels_at_the_larger_of_two_sizes(train, label_size, expected):
    def finder(pretrained, _):
        raise InterruptedError(pretrained.detector.min_size, pretrained.detector.max_size)

    with pytest.raises(InterruptedError) as stopped:
        train("sized", finder=finder, label_size=label_size)
    assert stopped.value.args == expected


@pytest.mark.parametrize("paired_root", ["", "bare"])
def test_frames_without_twins_are_refused(folder, train, paired_root):
    with pytest.raises(DataError, match=r"no training frame of .* has an aligned RGB twin"):
        train("none", "bare", paired_root=paired_root and str(folder / paired_root))


def test_val_is_held_out_from_the_pairs_when_its_own_frames_have_no_twins(folder):
    splits = {"train": SplitFiles(images="train2017"), "val": SplitFiles(images="val2017")}
    dataset = Dataset(
        DataConfig(str(folder / "bare"), paired_root=str(folder / "rgb/train2017"), labels="model", **splits)
    )
    train, val = ({frame.image.stem for frame in dataset.split(name).frames} for name in ("train", "val"))
    assert (len(train), len(val)) == (6, 1)
    assert train | val == {f"frame_{number}" for number in range(1, 8)}
