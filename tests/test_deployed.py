"""Bundles, and the Python call."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import modtr_jax
from modtr_jax import UsageError, bundle
from modtr_jax.cli import main
from modtr_jax.data import DataError
from modtr_jax.detectors import WeightsError
from tests import sets, tiny

SCENES = sets.SPLITS["test"]
GREY = SCENES[0].pixels


@pytest.fixture(scope="module")
def adapter(tiny_models):
    return modtr_jax.load(tiny_models.bundle(tiny_models.adapter))


@pytest.mark.parametrize("kind", ["adapter", "translator"])
def test_eval_predict_and_the_python_call_agree_for_a_run_and_its_bundle(tiny_models, tmp_path, kind):
    run, folder = getattr(tiny_models, kind), tiny_models.root / "test2017"
    paths = [folder / f"{scene.name}.png" for scene in SCENES]
    main(["eval", "--workdir", str(run), "--out", str(tmp_path / "eval")])
    expected = [(each["score"], each["bbox"]) for each in json.loads((tmp_path / "eval/detections.json").read_text())]
    assert len({score for score, _ in expected}) > 100
    for model in (run, tiny_models.bundle(run)):
        main(["predict", str(folder), "--model", str(model), "--threshold", "0", "--out", str(tmp_path)])
        predicted = json.loads((tmp_path / "detections.json").read_text())
        called = modtr_jax.load(model)(paths, threshold=0)
        assert [(each["score"], each["bbox"]) for each in predicted] == expected
        assert [
            {"file": str(path), **each} for path, own in zip(paths, called, strict=True) for each in own
        ] == predicted


def test_the_threshold_gives_its_stated_precision_and_recall_on_val(tiny_models, adapter):
    hits = reported = 0
    for scene in sets.SPLITS["val"]:
        found = adapter(scene.pixels)
        reported += len(found)
        for name, *box in scene.boxes:
            own = [each["bbox"] for each in found if each["label"].replace(tiny.MARKUP, "person") == name]
            hits += any(overlap(box, [x, y, x + w, y + h]) >= 0.5 for x, y, w, h in own)
    objects = sum(len(scene.boxes) for scene in sets.SPLITS["val"])
    assert hits > 0
    assert (adapter.threshold.precision, adapter.threshold.recall) == pytest.approx((hits / reported, hits / objects))
    assert modtr_jax.load(tiny_models.adapter).threshold == adapter.threshold


def overlap(a, b):
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return shared / (sum((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in (a, b)) - shared)


def test_every_form_of_an_image_gives_the_same_detections(adapter, tmp_path):
    path, image = sets.write(tmp_path / "frame.png", GREY), Image.fromarray(GREY)
    turned = image.rotate(90, expand=True)
    turned.getexif()[ExifTags.Base.Orientation] = 6
    forms = [
        str(path),
        path.read_bytes(),
        image,
        image.convert("P"),
        image.convert("RGBA"),
        image.convert("LA"),
        turned,
    ]
    forms += [GREY, GREY[..., None], np.dstack([GREY] * 3), np.dstack([GREY] * 4), GREY / 255]
    expected = adapter(path, 0)
    assert adapter(forms, 0) == adapter(iter(forms), 0) == [expected] * len(forms)
    assert adapter(np.stack([GREY[..., None]] * 3), 0) == [expected] * 3
    assert adapter([]) == []
    deep = GREY.astype(np.uint16) * 4 + 7000
    assert adapter([deep, Image.fromarray(deep)], 0) == [adapter(sets.write(tmp_path / "deep.png", deep), 0)] * 2


def test_a_generator_may_reuse_its_buffer(adapter):
    def camera(buffer):
        for scene in SCENES:
            buffer[:] = scene.pixels
            yield buffer

    assert adapter(camera(GREY.copy()), 0) == [adapter(scene.pixels, 0) for scene in SCENES]


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (np.stack([GREY] * 3), "height × width"),
        (GREY.astype(np.int64), "int64"),
        (GREY.astype(np.float32), "floats from 0 to 1"),
        (GREY[:0], "shape"),
        (b"", "not a JPEG"),
        (b"P5 2000000 1 255 " + bytes(2_000_000), "cannot be decoded"),
        ("nowhere.png", "nowhere.png is missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_image_is_refused_with_its_cause(adapter, image, cause):
    with pytest.raises(DataError, match=cause):
        adapter(image)


def test_a_letterboxed_frame_has_the_boxes_of_its_padded_copy_in_its_own_pixels(tiny_models, adapter):
    narrow = GREY[:, :48]
    on_canvas = modtr_jax.load(tiny_models.adapter, canvases=["96x64"])
    expected = [each for each in adapter(np.pad(narrow, ((0, 0), (0, 48))), 0) if each["bbox"][0] < 48]
    for zoom in (1, 2):
        found = on_canvas(narrow.repeat(zoom, 0).repeat(zoom, 1), 0)
        assert [each["score"] for each in found] == [each["score"] for each in expected]
        boxes = [[x, y, min(w, 48 - x), h] for x, y, w, h in (each["bbox"] for each in expected)]
        np.testing.assert_allclose([each["bbox"] for each in found], np.multiply(boxes, zoom), atol=5e-3)


def test_a_bundle_needs_its_detector_unless_it_holds_it(tiny_models, adapter, tmp_path):
    small, whole = (tiny_models.bundle(tiny_models.adapter, *options) for options in ([], ["--with_detector"]))
    assert str(tiny_models.root).encode() not in small.read_bytes()
    moved = Path(shutil.move(tiny_models.weights, tmp_path))
    try:
        with pytest.raises(WeightsError, match="no weights file"):
            modtr_jax.load(small)
        assert modtr_jax.load(whole)(GREY, 0) == modtr_jax.load(small, str(moved))(GREY, 0) == adapter(GREY, 0)
        original = moved.read_bytes()
        other = tmp_path / "other.safetensors"
        other.write_bytes(original[:-4] + np.float32(3).tobytes())
        with pytest.raises(UsageError, match="other detector weights"):
            modtr_jax.load(small, str(other))
    finally:
        shutil.move(moved, tiny_models.weights)


def test_a_bundle_of_untrained_weights_outlives_its_run(tiny_models):
    run = tiny_models.train("random", 0, weights="random")
    path, expected = tiny_models.bundle(run), modtr_jax.load(run)(GREY, 0)
    shutil.rmtree(run)
    assert modtr_jax.load(path)(GREY, 0) == expected


def test_a_damaged_or_later_bundle_is_refused(tiny_models, tmp_path, monkeypatch):
    content = tiny_models.bundle(tiny_models.adapter).read_bytes()
    for damaged in (
        content[:-1],
        content[:300],
        content[:-1] + bytes([content[-1] ^ 1]),
        content.replace(b"car", b"cat"),
    ):
        (tmp_path / "damaged").write_bytes(damaged)
        with pytest.raises(UsageError, match=r"damaged|not a bundle"):
            modtr_jax.load(tmp_path / "damaged")
    monkeypatch.setattr(bundle, "FORMAT_VERSION", 0)
    with pytest.raises(UsageError, match="Upgrade"):
        modtr_jax.load(tiny_models.bundle(tiny_models.adapter))
