"""The table of detectors. Adding one takes a module and an entry here."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import flax.linen as nn

from modtr_jax.detectors import WeightsError, detr, faster_rcnn, fcos, retinanet, yolov7, yolov7_loss
from modtr_jax.detectors.class_head import ClassHead, ClassLayer
from modtr_jax.detectors.coco import COCO_CLASSES
from modtr_jax.detectors.layers import Norms
from modtr_jax.detectors.structures import Detections, Extent, LossOptions, LossTerm, Targets
from modtr_jax.detectors.transform import Convention
from modtr_jax.detectors.weights import yolov7_files
from modtr_jax.detectors.weights.sources import HubModel, ReleaseFile, TorchvisionFile
from modtr_jax.detectors.weights.state_dict import StateDict


@dataclass(frozen=True)
class Architecture:
    network: Callable[[int, Norms], nn.Module]
    """From a class count, the module that maps a canvas to raw outputs."""
    loss: Callable[[Any, Targets, Extent, LossOptions], dict[str, LossTerm]]
    decode: Callable[[Any, Extent], Detections]
    class_head: ClassHead
    official: HubModel | ReleaseFile
    marker: str
    """The PyTorch name of a tensor that no architecture further down the table has."""
    official_classes: tuple[str, ...] = COCO_CLASSES
    norm_eps: float = 1e-5
    official_norm_eps: float | None = None
    """The epsilon for the official file, if that is another."""
    tidy: Callable[[StateDict], StateDict] = dict
    """Turns the other forms in which its weights are saved into the network's own."""
    resnet: str | None = "backbone.body"
    """The name of the ResNet-50."""
    convention: Convention = Convention()
    has_proposals: bool = False
    """Whether the network also takes the extent and, in training, the targets and a number of proposals."""
    sure_score: float = 0.5
    """The default of `data.sure_score`. A softmax over classes gives far higher scores than a sigmoid for each."""
    tensorfact_layers: tuple[str, ...] = ("backbone", "head")
    """The default of `tensorfact.layers`."""
    tensorfact_also_train: tuple[str, ...] = ()
    """The default of `tensorfact.also_train`."""


_DENSE_SCORES = ("head.classification_head", "cls_logits")

_RETINANET = Architecture(
    retinanet.RetinaNet,
    retinanet.loss,
    retinanet.decode,
    ClassHead((ClassLayer(_DENSE_SCORES, anchors=retinanet.ANCHORS_PER_CELL),)),
    TorchvisionFile("retinanet_resnet50_fpn_coco-eeacb38b.pth"),
    marker="head.regression_head.bbox_reg.bias",
    official_norm_eps=0.0,
)
_FASTER_RCNN = Architecture(
    faster_rcnn.FasterRcnn,
    faster_rcnn.loss,
    faster_rcnn.decode,
    ClassHead(
        (ClassLayer(("roi_heads.box_predictor.cls_score",)),),
        ClassLayer(("roi_heads.box_predictor.bbox_pred",), values=4),
    ),
    TorchvisionFile("fasterrcnn_resnet50_fpn_coco-258fb6c6.pth"),
    marker="roi_heads.box_head.fc6.bias",
    official_norm_eps=0.0,
    has_proposals=True,
    sure_score=0.9,
)

ARCHITECTURES = {
    "fcos": Architecture(
        fcos.Fcos,
        fcos.loss,
        fcos.decode,
        ClassHead((ClassLayer(_DENSE_SCORES),)),
        TorchvisionFile("fcos_resnet50_fpn_coco-99b0c9b7.pth"),
        marker="head.regression_head.bbox_ctrness.bias",
    ),
    "fasterrcnn": _FASTER_RCNN,
    "fasterrcnn_v2": replace(
        _FASTER_RCNN,
        network=partial(faster_rcnn.FasterRcnn, v2=True),
        official=TorchvisionFile("fasterrcnn_resnet50_fpn_v2_coco-dd69338a.pth"),
        marker="roi_heads.box_head.5.bias",
        official_norm_eps=None,
    ),
    "retinanet_v2": replace(
        _RETINANET,
        network=partial(retinanet.RetinaNet, v2=True),
        loss=retinanet.loss_v2,
        official=TorchvisionFile("retinanet_resnet50_fpn_v2_coco-5905b1c5.pth"),
        marker="head.regression_head.conv.0.1.bias",
        official_norm_eps=None,
    ),
    "retinanet": _RETINANET,
    "detr": Architecture(
        detr.Detr,
        detr.loss,
        detr.decode,
        ClassHead((ClassLayer(("class_labels_classifier",)),), trailing_rows=1),
        HubModel("facebook/detr-resnet-50"),
        marker="model.query_position_embeddings.weight",
        resnet=detr.RESNET,
        convention=Convention(multiple=1),
        sure_score=0.95,
    ),
    "yolov7": Architecture(
        yolov7.Yolov7,
        yolov7_loss.loss,
        yolov7.decode,
        ClassHead(
            tuple(ClassLayer((yolov7.HEAD, f"m.{level}"), yolov7.ANCHORS_PER_CELL) for level in range(3)),
            leading_rows=yolov7.LEADING_VALUES,
            reserved=(),
        ),
        ReleaseFile("yolov7.pt", "https://github.com/WongKinYiu/yolov7/releases/download/v0.1/"),
        marker="model.51.cv7.conv.weight",
        official_classes=tuple(filter(None, COCO_CLASSES)),
        norm_eps=yolov7_files.NORM_EPS,
        tidy=yolov7_files.tidy,
        resnet=None,
        convention=Convention(640, 640, mean=(0,), std=(1,), padding=114 / 255),
        tensorfact_layers=("head",),
        tensorfact_also_train=("norms",),
    ),
}


def find_architecture(name: str) -> Architecture:
    if name not in ARCHITECTURES:
        raise WeightsError(f"There is no detector named {name!r}. Choose from: {', '.join(ARCHITECTURES)}.")
    return ARCHITECTURES[name]
