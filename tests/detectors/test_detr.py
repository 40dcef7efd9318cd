from dataclasses import replace

import jax
import numpy as np
import pytest
import torch
import transformers
from torchvision.ops import box_convert
from torchvision.transforms.functional import normalize

from modtr_jax.detectors.structures import LossOptions
from tests import oracles
from tests.oracles import nchw, nhwc, relative_error

HEIGHT, WIDTH = 150, 210
IMAGES = oracles.photographs(HEIGHT, WIDTH, 3)
# The last image has more objects than DETR has queries.
TARGETS = oracles.random_targets([5, 0, 104], HEIGHT, WIDTH, capacity=112)
EXTENT = torch.tensor([WIDTH, HEIGHT] * 2)


@pytest.fixture(scope="module")
def detector(detr):
    return replace(detr.detector, min_size=HEIGHT, max_size=WIDTH)


@pytest.fixture(scope="module")
def oracle():
    """transformers' outputs and losses, and the loss's gradient with respect to the images."""
    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50").eval().requires_grad_(False)
    # Its own `auxiliary_loss` feeds each normalised output to the next layer, which the checkpoint never saw.
    decoder, earlier = model.model.decoder, []
    for layer in decoder.layers[:-1]:
        layer.register_forward_hook(lambda _, __, output: earlier.append(decoder.layernorm(output)))
    images = nchw(IMAGES).requires_grad_()
    labels = [
        {"boxes": box_convert(boxes / EXTENT, "xyxy", "cxcywh"), "class_labels": labels}
        for boxes, labels in oracles.unpadded(TARGETS)
    ]
    outputs = model(normalize(images, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]), labels=labels)
    for x in earlier:
        logits, boxes = model.class_labels_classifier(x), model.bbox_predictor(x).sigmoid()
        loss, terms, _ = model.loss_function(logits, labels, "cpu", boxes, model.config)
        outputs.loss = outputs.loss + loss
        for name, term in terms.items():
            outputs.loss_dict[f"{name}_auxiliary"] = outputs.loss_dict.get(f"{name}_auxiliary", 0) + term
    outputs.loss.backward()
    return outputs, nhwc(images.grad)


def test_outputs_losses_and_image_gradient_equal_transformers(oracle, detector, detr):
    def total(images, variables):
        terms, _ = detector.loss(variables, images, TARGETS, options=LossOptions(auxiliary_weight=1))
        queries = detector.network.apply(variables, detector.to_canvas(images)[0])
        shares = {name: term.share() for name, term in terms.items()}
        return sum(term.weight * term.share() for term in terms.values()), (shares, queries)

    (loss, (terms, queries)), gradient = jax.jit(jax.value_and_grad(total, has_aux=True))(IMAGES, detr.variables)
    expected, expected_gradient = oracle
    assert relative_error(queries.logits, expected.logits) < 1e-3
    assert relative_error(queries.boxes, expected.pred_boxes) < 1e-3
    assert relative_error(loss, expected.loss) < 1e-3
    for name in ("loss_ce", "loss_bbox", "loss_giou"):
        for each in (name, f"{name}_auxiliary"):
            assert relative_error(terms[each], expected.loss_dict[each]) < 1e-3
    assert relative_error(gradient, expected_gradient) < 1e-2


def test_bfloat16_gives_nearly_the_same_loss(oracle, detector, detr):
    terms, _ = jax.jit(lambda variables: detector.loss(variables, IMAGES, TARGETS, "bfloat16"))(detr.variables)
    assert terms.keys() == {"loss_ce", "loss_bbox", "loss_giou"}
    for name, term in terms.items():
        assert 1e-6 < relative_error(term.share(), oracle[0].loss_dict[name]) < 0.05


def test_detections_equal_transformers(oracle, detector, detr):
    ours = detector.detect(detr.variables, IMAGES)
    expected = transformers.DetrImageProcessor().post_process_object_detection(oracle[0], 0, [(HEIGHT, WIDTH)] * 3)
    for image, theirs in enumerate(expected):
        oracles.assert_same_detections(ours, image, theirs)
    assert [detector.classes[row] for row in np.asarray(ours.labels)[:2, 0]] == ["person", "motorcycle"]
