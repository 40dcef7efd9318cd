"""Training without labels. A stand-in for the detections finds the scenes' rectangles, where that matters."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import modtr_jax
from modtr_jax import UsageError, model_labels
from modtr_jax.config import Config, DetectorConfig, TensorFactConfig, TrainConfig, TranslatorConfig
from modtr_jax.data import DataError
from modtr_jax.data.config import DataConfig, SplitFiles
from modtr_jax.data.dataset import Dataset
from modtr_jax.model_labels import fuse
from modtr_jax.predictor import Found
from tests import sets

SCENES = {scene.name: scene for split in sets.SPLITS.values() for scene in split}
UNPAIRED = ("frame_0", "frame_8")


def found(*detections):
    table = np.array(detections, np.float32).reshape(-1, 6)
    return Found(table[:, :4], table[:, 4], table[:, 5].astype(int))


def test_two_views_of_an_object_make_one_surer_box_and_the_rest_stay():
    thermal = found([0, 0, 10, 10, 0.6, 1], [1, 0, 10, 10, 0.5, 1], [50, 0, 60, 10, 0.9, 1])
    rgb = found([0, 0, 12, 10, 0.2, 1], [0, 0, 10, 10, 0.3, 2])
    expected = found([50, 0, 60, 10, 0.9, 1], [0, 0, 10.5, 10, 1 - 0.4 * 0.8, 1], [0, 0, 10, 10, 0.3, 2])
    for actual, wanted in zip(fuse(thermal, rgb), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-6)


_VIEWS = st.lists(st.tuples(st.integers(0, 30), st.floats(0.1, 1), st.integers(0, 1)), max_size=6).map(
    lambda each: found(*([x, 0, x + 10, 10, score, row] for x, score, row in each))
)


@given(_VIEWS, _VIEWS)
def test_fusing_loses_no_object_and_lowers_no_score(first, second):
    fused = fuse(first, second)
    assert len(fused.scores) <= len(first.scores) + len(second.scores)
    for view in (first, second):
        for box, score, row in zip(*view, strict=True):
            is_near = (np.abs(fused.boxes[:, 0] - box[0]) < 5) & (fused.rows == row)
            assert fused.scores[is_near].max() >= score - 1e-6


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
