"""Which variables each shipped config trains, checked on shapes alone."""

import functools
from dataclasses import replace

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from modtr_jax import UsageError
from modtr_jax.config import validated
from modtr_jax.config_files import load_config, shipped_configs
from modtr_jax.data.scaling import Scaling
from modtr_jax.detectors.architectures import ARCHITECTURES
from modtr_jax.detectors.coco import COCO_CLASSES
from modtr_jax.detectors.detector import Detector, Pretrained
from modtr_jax.detectors.layers import Norms
from modtr_jax.detectors.sections import section_of
from modtr_jax.detectors.structures import LossOptions
from modtr_jax.detectors.weights.conversion import to_torch, variable_shapes
from modtr_jax.method import Method
from modtr_jax.model import to_images
from modtr_jax.new_classes import Head
from modtr_jax.translator import Translator
from modtr_jax.weight_tree import count_parameters, join, merge, part, partition
from tests import oracles

COCO_HEAD = Head(COCO_CLASSES)


@functools.cache
def zeros(network):
    return jax.tree.map(lambda leaf: np.broadcast_to(np.float32(0), leaf.shape), variable_shapes(network))


@pytest.fixture(autouse=True)
def _translators_start_as_zeros(monkeypatch):
    monkeypatch.setattr(Translator, "init", lambda self, key: zeros(self.network(Norms())))


def method_of(config, rows=COCO_HEAD, **detector_keys):
    config = validated(replace(config, detector=replace(config.detector, **detector_keys)))
    sizes = {key: size for key in ("min_size", "max_size") if (size := getattr(config.detector, key))}
    detector = replace(Detector.standard(config.detector.name, COCO_CLASSES), **sizes)
    return Method(config, Pretrained(detector, zeros(detector.network)), Scaling(), rows)


def loss_shapes(method):
    pixels, targets = np.zeros((2, 512, 640, 1), np.uint8), oracles.random_targets([1, 2], 512, 640)
    return jax.eval_shape(lambda *arrays: method.model.loss(*arrays, None), merge(*method.start()), pixels, targets)


def trained_layers(method):
    return {path[:3] for path in flatten_dict(method.start()[0])}


@pytest.mark.parametrize("name", shipped_configs())
def test_a_shipped_config_gives_a_loss_at_its_real_size(name):
    method = method_of(load_config(name))
    terms, statistics = loss_shapes(method)
    assert [term.total.shape for term in terms.values()][:2] == [(), ()]
    assert jax.tree.structure(statistics) == jax.tree.structure(method.start()[0].get("batch_stats", {}))


@pytest.mark.parametrize(
    ("name", "translator", "detector"),
    [
        ("zero_shot", False, []),
        ("equalise", False, []),
        ("modtr", True, []),
        ("hallucidet", True, []),
        ("finetune_head", False, ["head"]),
        ("finetune", False, ["backbone", "head"]),
        ("one_detector", False, ["backbone", "head"]),
        ("hallucidet_rgb", False, ["backbone", "head"]),
        ("joint", True, ["backbone", "head"]),
        ("tensorfact_ir", False, []),
        ("modtr_tensorfact", True, []),
    ],
)
@pytest.mark.parametrize("base", ["llvip_fcos", "joint", "modtr_tensorfact"])
def test_each_comparison_trains_what_it_says_whatever_it_starts_from(base, name, translator, detector):
    method = method_of(load_config(base, name), name="fcos")
    layers = trained_layers(method)
    assert any(layer[1] == "branches" for layer in layers) == ("tensorfact" in name)
    assert any(layer[1] == "translator" for layer in layers) == translator
    assert sorted({layer[2].partition(".")[0] for layer in layers if layer[1] == "detector"}) == detector
    assert (method.trains, method.config.report.method) == (bool(layers), name)


@pytest.mark.parametrize("name", ["finetune", "finetune_head", "finetune_all", "joint"])
def test_fine_tuning_takes_a_configs_rate_unless_that_is_an_adapters(name):
    assert load_config("flir_fcos", name).train == load_config("flir_fcos").train
    assert load_config("custom", name).train == replace(load_config("custom").train, lr=1e-5, whiten=0)


@pytest.mark.parametrize("name", ["retinanet", "fcos", "fasterrcnn"])
def test_fine_tuning_trains_what_torchvisions_does(name, official_file):
    official_file(name)
    oracle = oracles.torchvision.models.get_model(oracles.TORCHVISION_NAMES[name], weights="COCO_V1")
    trainable = part(method_of(load_config("finetune"), name=name).start()[0], "detector")
    assert to_torch(trainable).keys() == {key for key, value in oracle.named_parameters() if value.requires_grad}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_sections_cover_a_detector_and_its_norms_can_learn(name):
    method = method_of(load_config("finetune"), name=name, trainable=("stem", "backbone", "head", "norms"))
    trainable, frozen = method.start()
    assert frozen.keys() <= {"constants"}
    assert jax.tree.structure(loss_shapes(method)[1]) == jax.tree.structure(trainable["batch_stats"])


@pytest.mark.parametrize(
    ("name", "per_class"), [("retinanet_v2", 9 * 2305), ("fcos", 2305), ("fasterrcnn", 5 * 1025), ("detr", 257)]
)
def test_a_new_class_adds_only_its_rows_and_leaves_the_detector_for_rgb(name, per_class):
    method = method_of(load_config("custom", "modtr"), Head((*COCO_CLASSES, "deer"), (19,)), name=name)
    trainable, _ = method.start()
    assert count_parameters(trainable) == 14_328_499 + per_class
    assert method.rgb_detector(trainable) is method.pretrained
    own = method.own_detector(trainable)
    assert jax.tree.map(np.shape, own.variables) == jax.tree.map(np.shape, zeros(own.detector.network))


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_default_recipe_trains_under_a_tenth_of_any_detector_and_leaves_it_for_rgb(name):
    method = method_of(load_config("custom"), name=name)
    trainable, _ = method.start()
    copies = flatten_dict(trainable["params"]["detector"])
    assert trainable.keys() == {"params"}
    assert {(section_of(path), leaf.ndim) for path, leaf in copies.items()} == {("head", 1)}
    assert count_parameters(trainable) <= count_parameters(method.pretrained.variables) / 10
    assert method.rgb_detector(trainable) is method.pretrained


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("retinanet", ["classification"]),
        ("fcos", ["classification"]),
        ("fasterrcnn", ["loss_classifier"]),
        ("detr", ["loss_ce", "loss_ce_auxiliary"]),
        ("yolov7", ["class_8", "class_16", "class_32"]),
    ],
)
def test_the_class_weight_scales_the_terms_for_classes_and_no_others(name, expected):
    method = method_of(load_config("custom", "zero_shot"), name=name, min_size=64, max_size=64)
    detector, options = method.model.detector, LossOptions(auxiliary_weight=1)
    pixels, targets = np.zeros((1, 64, 64, 1), np.uint8), oracles.random_targets([1], 64, 64)
    ratios = {}

    def trace(variables, pixels, targets):
        weighted, _ = method.model.loss(variables, pixels, targets, None)
        plain, _ = detector.loss(part(variables, "detector"), to_images(pixels), targets, options=options)
        ratios.update({key: term.weight / plain[key].weight for key, term in weighted.items()})

    jax.eval_shape(trace, merge(*method.start()), pixels, targets)
    assert {key: ratio for key, ratio in ratios.items() if ratio != 1} == pytest.approx(dict.fromkeys(expected, 2.5))


def test_a_new_head_trains_and_is_the_runs_own():
    method = method_of(load_config("zero_shot"), Head(("", "deer")), name="fasterrcnn", head="new")
    trainable, _ = method.start()
    assert count_parameters(trainable) == 2 * 5 * 1025
    assert method.rgb_detector(trainable).detector.classes == ("", "deer")


def test_patterns_name_parameters_and_one_that_names_none_is_refused():
    variables = join(
        translator={"params": {"kernel": np.ones(5)}}, detector=zeros(Detector("retinanet", ("",)).network)
    )
    trainable, frozen = partition(variables, ["head.regression_head.bbox_reg.*"])
    assert count_parameters(trainable) == 5 + (9 * 256 + 1) * 36
    assert count_parameters(trainable) + count_parameters(frozen) == count_parameters(variables)
    assert jax.tree.structure(merge(trainable, frozen)) == jax.tree.structure(variables)
    with pytest.raises(UsageError, match="matches no parameter"):
        partition(variables, ["haed.*"])
