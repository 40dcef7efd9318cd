"""What the real steps become on accelerators, read from their StableHLO."""

import math
import re
from functools import partial

import jax
import numpy as np
import pytest

from modtr_jax import predictor
from modtr_jax.config import TrainConfig, TranslatorConfig
from modtr_jax.data.pipeline import Batch
from modtr_jax.detectors.architectures import ARCHITECTURES
from modtr_jax.detectors.coco import COCO_CLASSES
from modtr_jax.detectors.detector import Detector
from modtr_jax.detectors.layers import Norms
from modtr_jax.detectors.weights.conversion import variable_shapes
from modtr_jax.devices import data_mesh
from modtr_jax.model import Model
from modtr_jax.optimizer import make_optimizer
from modtr_jax.train_step import TrainState, make_train_step, shard_batch
from modtr_jax.translator import Translator
from modtr_jax.weight_tree import count_parameters, join, part, partition
from tests.oracles import random_targets

PIXELS = np.zeros((2, 64, 96, 1), np.uint8)
COLLECTIVES = r"stablehlo\.(all_reduce|all_gather|all_to_all|reduce_scatter|collective_\w+|send|recv)"


@pytest.fixture(scope="module", params=ARCHITECTURES)
def model_and_shapes(request):
    translator = Translator(TranslatorConfig("mobilenet_v3_small" if request.param == "fcos" else "resnet18"))
    model = Model(Detector.standard(request.param, COCO_CLASSES), translator, precision="bfloat16")
    networks = {"translator": translator.network(Norms()), "detector": model.detector.network}
    return model, join(**{name: variable_shapes(network) for name, network in networks.items()})


def lower(function, *arguments):
    exported = jax.export.export(function, platforms=["tpu", "cuda"])(*arguments)
    assert len(exported.mlir_module_serialized) < 5_000_000  # so no weights were captured
    text = exported.mlir_module()
    assert not re.search(r"custom_call @\w*callback", text)
    return text


def test_the_train_step_reduces_only_gradients_norm_moments_and_a_few_scalars(model_and_shapes):
    model, shapes = model_and_shapes
    (trainable, frozen), mesh, optimizer = partition(shapes), data_mesh(2), make_optimizer(TrainConfig(), 10)
    state = TrainState(trainable, jax.eval_shape(optimizer.init, trainable["params"]))
    batch = shard_batch(Batch(PIXELS, *random_targets([1, 2], 64, 96)), 1, mesh)
    text = lower(make_train_step(model, optimizer, mesh), state, frozen, batch)

    assert set(re.findall(COLLECTIVES, text)) == {"all_reduce"}
    reduced = re.findall(r'"stablehlo.all_reduce".*?\}\) : \(tensor<([\dx]*)(\w+)>\)', text, re.DOTALL)
    sizes = [math.prod(map(int, shape.split("x")[:-1])) for shape, _ in reduced if shape]
    # Each norm's two moments, once forward and once backward.
    moments = 2 * sum(leaf.size for leaf in jax.tree.leaves(trainable["batch_stats"]))
    assert sum(sizes) == count_parameters(trainable) + moments
    # Each loss term's normaliser and value, and the loss. YOLOv7 has its three terms on each of three levels.
    assert len(reduced) - len(sizes) <= 2 * (9 if model.detector.name == "yolov7" else 4) + 1
    assert "bf16" not in {dtype for _, dtype in reduced}
    assert set(re.findall(r"stablehlo.convolution.*-> tensor<[\dx]*(\w+)>", text)) == {"bf16"}


def test_whitening_lowers_for_accelerators():
    optimizer, params = make_optimizer(TrainConfig(whiten=4), 10), {"translator": np.zeros((3, 3, 8, 8), np.float32)}
    assert "cholesky" in lower(jax.jit(partial(optimizer.update, objects=1)), params, optimizer.init(params), params)


def test_prediction_has_no_collectives(model_and_shapes):
    (model, shapes), mesh = model_and_shapes, data_mesh(2)
    _, canvas, extent = predictor._prepare.eval_shape(model, mesh, shapes, PIXELS)
    translating = lower(predictor._prepare, model, mesh, shapes, PIXELS)
    detecting = lower(predictor._detect, model.detector, mesh, part(shapes, "detector"), canvas, extent)
    assert not re.search(COLLECTIVES, translating + detecting)
