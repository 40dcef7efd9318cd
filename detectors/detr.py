"""DETR (Carion et al., 2020), as transformers' `facebook/detr-resnet-50`."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from modtr_jax.detectors import boxes
from modtr_jax.detectors.assignment import cheapest_pairs
from modtr_jax.detectors.convolution import Features
from modtr_jax.detectors.layers import Conv, Norms
from modtr_jax.detectors.resnet import ResNet
from modtr_jax.detectors.structures import Detections, Extent, LossOptions, LossTerm, Targets
from modtr_jax.detectors.transformer import WIDTH, LayerNorm, TransformerLayer, sine_positions

RESNET = "model.backbone.conv_encoder.model"
_QUERIES, _LAYERS = 100, 6
_L1_WEIGHT, _GIOU_WEIGHT, _NO_OBJECT_WEIGHT = 5.0, 2.0, 0.1
# Above any pair's cost.
_UNPAIRED_COST = 4 * _L1_WEIGHT + _GIOU_WEIGHT + 1


class Queries(NamedTuple):
    logits: Float[Array, "*n queries classes+1"]
    """The last class is "no object"."""
    boxes: Float[Array, "*n queries 4"]
    """Centre and size, relative to the image."""
    earlier: "Queries | None" = None
    """What the same heads make of the decoder's other layers, along an axis before the queries'."""


class Detr(nn.Module):
    num_classes: int
    norms: Norms

    @nn.compact
    def __call__(self, canvas: Features) -> Queries:
        x = ResNet(50, self.norms, name=RESNET)(canvas)[-1]
        x = Conv(WIDTH, 1, use_bias=True, name="model.input_projection")(x)
        positions = sine_positions(*x.shape[1:3]).astype(x.dtype)
        memory = x.reshape(len(x), -1, WIDTH)
        for i in range(_LAYERS):
            memory = TransformerLayer(name=f"model.encoder.layers.{i}")(memory, positions)

        query_positions = nn.Embed(_QUERIES, WIDTH, name="model.query_position_embeddings").embedding.astype(x.dtype)
        x = jnp.zeros((len(x), _QUERIES, WIDTH), x.dtype)
        decoded = []
        for i in range(_LAYERS):
            x = TransformerLayer(name=f"model.decoder.layers.{i}")(x, query_positions, (memory + positions, memory))
            decoded.append(x)

        norm = LayerNorm(name="model.decoder.layernorm")
        to_logits = nn.Dense(self.num_classes + 1, name="class_labels_classifier")
        box = [nn.Dense(width, name=f"bbox_predictor.layers.{i}") for i, width in enumerate((WIDTH, WIDTH, 4))]

        def heads(x: Array) -> Queries:
            x = norm(x)
            return Queries(to_logits(x), nn.sigmoid(box[2](nn.relu(box[1](nn.relu(box[0](x)))))))

        return heads(x)._replace(earlier=heads(jnp.stack(decoded[:-1], 1)))


def loss(queries: Queries, targets: Targets, extent: Extent, options: LossOptions) -> dict[str, LossTerm]:
    """The set loss. The matching runs on the device."""
    targets = targets._replace(boxes=targets.boxes / extent)

    def of_layer(queries: Queries) -> dict[str, LossTerm]:
        sums = jax.vmap(_image_loss)(queries, targets)
        cross_entropy, counted, l1, giou, objects = ((each * targets.is_image).sum() for each in sums)
        return {
            "loss_ce": LossTerm(cross_entropy, counted, options.class_weight),
            "loss_bbox": LossTerm(l1, objects, _L1_WEIGHT),
            "loss_giou": LossTerm(giou, objects, _GIOU_WEIGHT),
        }

    terms = of_layer(queries)
    if options.auxiliary_weight and queries.earlier:
        for name, by_layer in jax.vmap(of_layer, 1)(queries.earlier).items():
            weight = options.auxiliary_weight * terms[name].weight
            terms[f"{name}_auxiliary"] = LossTerm(by_layer.total.sum(), by_layer.normaliser.mean(), weight)
    return terms


def _image_loss(queries: Queries, targets: Targets) -> tuple[Array, ...]:
    corners = boxes.from_centre_size(queries.boxes)
    log_probabilities = nn.log_softmax(queries.logits)
    l1 = jnp.abs(queries.boxes[:, None] - boxes.to_centre_size(targets.boxes)).sum(-1)
    giou = boxes.generalized_iou(corners[:, None], targets.boxes)
    log_probability_of_object = log_probabilities[:, targets.labels]

    cost = _L1_WEIGHT * l1 - _GIOU_WEIGHT * giou - jnp.exp(log_probability_of_object)
    is_pair = cheapest_pairs(lax.stop_gradient(cost).T, targets.is_object, _UNPAIRED_COST).T
    is_background = ~is_pair.any(1) & ~boxes.lies_in(corners, targets.boxes, targets.is_ignored)
    background_weights = _NO_OBJECT_WEIGHT * is_background
    return (
        -(is_pair * log_probability_of_object).sum() - (background_weights * log_probabilities[:, -1]).sum(),
        is_pair.sum() + background_weights.sum(),
        (is_pair * l1).sum(),
        (is_pair * (1 - giou)).sum(),
        targets.is_object.sum(),
    )


def decode(queries: Queries, extent: Extent) -> Detections:
    """Every query, with its best real class."""
    probabilities = nn.softmax(queries.logits)[..., :-1]
    scores, order = lax.top_k(probabilities.max(-1), _QUERIES)
    found = jnp.take_along_axis(boxes.from_centre_size(queries.boxes), order[..., None], 1) * extent
    return Detections(found, scores, jnp.take_along_axis(probabilities.argmax(-1), order, 1), scores > 0)
