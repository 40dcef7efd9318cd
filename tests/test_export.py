"""ONNX against JAX, and state dicts against smp and torchvision."""

import json
from dataclasses import replace

import jax
import numpy as np
import onnx
import onnxruntime
import pytest
import segmentation_models_pytorch as smp
import torch

import modtr_jax
from modtr_jax import detectors
from modtr_jax.bundle import Bundle, Description
from modtr_jax.cli import main
from modtr_jax.config import Config, DetectorConfig, TensorFactConfig, TranslatorConfig
from modtr_jax.data.in_memory import as_frame
from modtr_jax.data.scaling import Scaling
from modtr_jax.data.sensor import Sensor
from modtr_jax.detectors.nms import suppress
from modtr_jax.detectors.roi_align import roi_align
from modtr_jax.detectors.structures import Detections
from modtr_jax.method import Method, load_detector
from modtr_jax.new_classes import Head
from modtr_jax.onnx_export.conversion import add_function
from modtr_jax.onnx_export.graph import Graph, declare, finished
from modtr_jax.threshold import Threshold
from tests import oracles, sets

GREY = sets.SPLITS["test"][0].pixels
NO_TRANSLATOR = TranslatorConfig(kind="none")


def exported(model, folder, *options):
    main(["export", str(model), "--format", "onnx", "--out", str(folder / "model.onnx"), *map(str, options)])
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    return onnxruntime.InferenceSession(folder / "model.onnx")


def write_bundle(path, config, sensor, scaling=Scaling()):
    """With its trainable variables shaken, in place of training."""
    pretrained, rng = load_detector(config.detector), np.random.default_rng(0)
    head = Head(pretrained.detector.classes)
    trained = Method(config, pretrained, scaling, head).start()[0]
    if trained:
        trained["params"] = jax.tree.map(
            lambda x: x + 1e-3 * rng.standard_normal(x.shape, np.float32), trained["params"]
        )
    names = {row: name for row, name in enumerate(head.classes) if name}
    groups = config.detector, config.translator, config.tensorfact
    description = Description(*groups, pretrained.digest, head, names, scaling, sensor, Threshold())
    path.write_bytes(Bundle(path, description, trained).serialise(pretrained, with_detector=False))
    return path


def assert_same_translations(bundle, folder, batches):
    session, predictor = exported(bundle, folder), modtr_jax.load(bundle).predictor
    for frames in batches:
        (images,) = session.run(None, {"frames": frames})
        expected = [predictor.translate(as_frame(frame, "frame")) for frame in frames]
        print(f"{frames.shape}: largest difference {np.abs(np.moveaxis(images, 1, 3) - expected).max():.1e}")
        np.testing.assert_allclose(np.moveaxis(images, 1, 3), expected, atol=1e-4, rtol=0, equal_nan=False)


def assert_same_detections(session, model, frame, threshold):
    boxes, scores, labels = session.run(None, {"frames": frame[None]})
    classes, expected = json.loads(session.get_modelmeta().custom_metadata_map["classes"]), model(frame, threshold)
    assert len(scores) == len(expected)
    boxes[:, 2:] -= boxes[:, :2]
    for each in expected:
        is_same = (np.abs(boxes - each["bbox"]).max(1) < 0.05) & (np.abs(scores - each["score"]) < 2e-4)
        assert each["label"] in [classes[label] for label in labels[is_same]]
    return len(expected)


def batch_of(count, height, width):
    return np.stack([scene.pixels[..., None] for scene in sets.scenes(count, 0, height, width)])


def test_the_translator_matches_at_any_batch_and_size(tiny_models, tmp_path):
    assert_same_translations(tiny_models.translator, tmp_path, [batch_of(1, 64, 96), batch_of(3, 75, 41)])
    kinds = [node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node]
    assert kinds.count("Conv") == 32  # one of the 31 layers takes its skip connection apart
    assert (tmp_path / "model.onnx").stat().st_size < 1.01 * 4 * 14_328_499


@pytest.mark.slow
@pytest.mark.parametrize(
    ("encoder", "fusion"),
    [
        ("resnet34", "product"),
        ("resnet18", "gain"),
        ("mobilenet_v2", "residual"),
        ("mobilenet_v3_small", "spatial"),
        ("mobilenet_v3_small_minimal", "mean"),
    ],
)
def test_every_encoder_matches(tiny_models, tmp_path, encoder, fusion):
    # A random ResNet-34 with untrained norms doubles its variance in each block, until rounding shows in the output.
    translator = TranslatorConfig(encoder, weights="imagenet" if encoder == "resnet34" else "random", fusion=fusion)
    config = Config(detector=DetectorConfig("tiny", str(tiny_models.weights)), translator=translator)
    bundle = write_bundle(tmp_path / "bundle", config, Sensor(((64, 96),), "16-bit", 1))
    assert_same_translations(bundle, tmp_path, [batch_of(2, 250, 130) * np.uint16(4) + 7000])


@pytest.mark.parametrize(
    ("depth", "dtype", "scaling"),
    [
        ("8-bit", np.uint8, Scaling()),
        ("8-bit", np.uint8, Scaling(stretch_8_bit=True)),
        ("16-bit", np.uint16, Scaling(fixed_range=(10, 200), depth="16-bit")),
        ("float", np.float32, Scaling()),
    ],
)
def test_scaling_and_equalisation_are_in_the_graph(tiny_models, tmp_path, depth, dtype, scaling):
    equalise = TranslatorConfig(kind="equalise")
    config = Config(detector=DetectorConfig("tiny", str(tiny_models.weights)), translator=equalise)
    frames = batch_of(4, 330, 410).astype(dtype)  # large enough that the percentiles are of a sample
    frames[1:3], frames[2, 7, 7] = 9, 99
    if dtype == np.float32:
        frames[0] += np.random.default_rng(0).random(frames[0].shape)
        frames[0, :9], frames[3] = np.nan, np.nan
    bundle = write_bundle(tmp_path / "bundle", config, Sensor(((64, 96),), depth, 1), scaling)
    assert_same_translations(bundle, tmp_path, [frames])


def test_an_adapter_is_exported_with_its_detector(tiny_models, tmp_path):
    session = exported(tiny_models.adapter, tmp_path, "--threshold", 0.05)
    assert 0 < assert_same_detections(session, modtr_jax.load(tiny_models.adapter), GREY[..., None], 0.05) < 100


def test_suppression_and_roi_align_match():
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 90, (2, 600, 2))
    boxes = np.concatenate([corners, corners + rng.uniform(1, 300, (2, 600, 1))], -1).astype(np.float32)
    scores, labels = rng.random((2, 600), np.float32).round(2), rng.integers(0, 9, (2, 600), np.int32)
    pyramid = [rng.random((2, side, side, 3), np.float32) for side in (32, 16, 8, 4)]

    def function(weights, boxes):
        candidates = Detections(boxes, weights[0], weights[1], weights[0] > np.array([[0.1], [2]]))
        return *jax.vmap(lambda image: suppress(image, 0.7, 250))(candidates), roi_align(weights[2], boxes[:, :20])

    graph, weights = Graph(), (scores, labels, pyramid)
    expected = jax.jit(function)(weights, boxes)
    for i, result in enumerate(add_function(graph, function, weights, "x", jax.ShapeDtypeStruct(boxes.shape, "f4"))):
        graph.name(result, f"y{i}")
    outputs = [declare(f"y{i}", each.dtype, each.shape) for i, each in enumerate(expected)]
    session = onnxruntime.InferenceSession(finished(graph, [declare("x", "f4", boxes.shape)], outputs, {}))
    assert expected[3].sum(1).tolist() == [250, 0]
    for ours, theirs in zip(session.run(None, {"x": boxes}), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["detr", "retinanet", "fcos", "fasterrcnn", "retinanet_v2", "fasterrcnn_v2", "yolov7"])
def test_the_whole_path_matches_predict_also_on_an_empty_frame(official_file, tmp_path, name):
    if name in oracles.TORCHVISION_NAMES:
        official_file(name)
    weights = "random" if name == "yolov7" else None
    config = Config(detector=DetectorConfig(name, weights, min_size=160, max_size=224), translator=NO_TRANSLATOR)
    if name == "detr":
        translator = TranslatorConfig("resnet18", weights="random", fusion="gain")
        config = replace(config, translator=translator, tensorfact=TensorFactConfig(delta_alpha=0.1, rank=2))
    bundle = write_bundle(tmp_path / "bundle", config, Sensor(((120, 150),), "8-bit", 3))
    model, photograph = modtr_jax.load(bundle), (255 * oracles.photographs(120, 150, 1)[0]).astype(np.uint8)
    blank = np.zeros_like(photograph)
    scores = [each["score"] for each in model(photograph, 0)][:40]
    gap = int(np.diff(scores)[10:].argmin()) + 10
    highest_on_blank = max((each["score"] for each in model(blank, 0)), default=0)
    for threshold, frame in ((np.mean(scores[gap : gap + 2]), photograph), (min(highest_on_blank + 1e-3, 1), blank)):
        (folder := tmp_path / str(threshold)).mkdir()
        session = exported(bundle, folder, "--with_detector", "--threshold", threshold)
        assert assert_same_detections(session, model, frame, threshold) == (gap + 1 if frame is photograph else 0)


def test_a_translators_state_dict_runs_in_smp(tiny_models, tmp_path):
    main(["export", str(tiny_models.translator), "--format", "torch", "--out", str(tmp_path / "out")])
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["model.json", "translator.pth"]
    assert json.loads((tmp_path / "out/model.json").read_text())["translator"]["fusion"] == "softmax"
    unet = smp.Unet("resnet18", encoder_weights=None, classes=3, activation="sigmoid").eval()
    unet.load_state_dict(torch.load(tmp_path / "out/translator.pth"))
    x = oracles.nchw(np.dstack([GREY / np.float32(255)] * 3)[None])
    h = unet(x)
    expected = oracles.nhwc((x * x.exp() + h * h.exp()) / (x.exp() + h.exp()))[0]
    ours = modtr_jax.load(tiny_models.translator).predictor.translate(as_frame(GREY, "frame"))
    np.testing.assert_allclose(ours, expected, atol=1e-4)


def test_an_adapters_state_dict_has_it_merged_in(tiny_models, tmp_path):
    main(["export", str(tiny_models.adapter), "--format", "torch", "--out", str(tmp_path / "out")])
    merged = detectors.load("tiny", tmp_path / "out/detector.pth")
    found = replace(merged.detector, min_size=64, max_size=96).detect(
        merged.variables, np.dstack([GREY] * 3)[None] / 255
    )
    expected = [each["score"] for each in modtr_jax.load(tiny_models.adapter)(GREY, 0)]
    np.testing.assert_allclose(found.scores[0], expected, atol=1e-5)
