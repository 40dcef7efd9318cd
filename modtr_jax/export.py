"""`modtr export`: a trained model as a bundle, as ONNX, or as PyTorch state dicts."""

from dataclasses import replace
from typing import Literal

import msgspec
from etils import epath

from modtr_jax import UsageError
from modtr_jax.bundle import Bundle
from modtr_jax.data.canvases import parse_canvas, spell_canvas
from modtr_jax.data.images import Size
from modtr_jax.data.sensor import Sensor
from modtr_jax.deployed import Deployed
from modtr_jax.detectors.detector import Pretrained
from modtr_jax.detectors.weights.conversion import to_torch
from modtr_jax.detectors.weights.converted import serialise
from modtr_jax.detectors.weights.torch_writer import torch_file
from modtr_jax.storage import locate, write_json, write_whole
from modtr_jax.terminal import note
from modtr_jax.threshold import Threshold
from modtr_jax.weight_tree import part, without


def export(
    source: str,
    out: str,
    kind: Literal["bundle", "onnx", "torch"],
    with_detector: bool,
    weights: str | None,
    threshold: float | None,
    canvas: str | None,
) -> None:
    path, size = locate(out), parse_canvas(canvas) if canvas else None
    if path.exists():
        raise UsageError(f"{out} exists already. Remove it, or choose another --out.")
    if size and kind != "onnx":
        raise UsageError("--canvas is the frame size of an ONNX model. Leave it out, or pass --format onnx.")
    bundle = Bundle.open(source)
    own = bundle.description
    if threshold is not None:
        own = replace(own, threshold=Threshold(own.threshold.unless(threshold)))
    pretrained = bundle.detector(weights)
    if weights:
        own = replace(own, detector=replace(own.detector, weights=str(locate(weights).resolve())))
    bundle = replace(bundle, description=own)
    # What was learnt inside the detector cannot be left out.
    needs_detector = with_detector or own.translator.kind == "none" or bool(without(bundle.trained, ("translator",)))
    if kind == "bundle":
        write_whole(path, bundle.serialise(pretrained, with_detector or bundle.own_detector is not None))
        contents = f"a bundle of {path.stat().length / 10**6:,.2f} MB"
    elif kind == "onnx":
        contents = _write_onnx(bundle, pretrained, path, needs_detector or size is not None, size)
    else:
        contents = _write_torch(bundle, pretrained, path, needs_detector)
    note(f"Wrote {out}: {contents}. Its threshold is {own.threshold}.")


def _write_onnx(bundle: Bundle, pretrained: Pretrained, path: epath.Path, is_whole: bool, size: Size | None) -> str:
    from modtr_jax.onnx_export.models import translator_model, whole_model  # needs the extra

    model, sensor = Deployed.of(bundle, pretrained), bundle.description.sensor
    if sensor is None:
        note(f"{bundle.source} does not record its kind of frames. Run its training command again to add that.")
        sensor = Sensor(((512, 640),), bundle.description.scaling.depth or "8-bit", channels=1)
    frames = f"{sensor.depth} frames with {'one channel' if sensor.channels == 1 else 'three channels'}"
    if not is_whole:
        write_whole(path, translator_model(model, sensor))
        return f"the translator, for {frames} of any size"
    size, limit = size or sensor.canvases[0], model.predictor.reader.max_size
    if limit and max(size) > limit:
        raise UsageError(f"The translator takes sides up to {limit}. Reduce the frames first, and give that --canvas.")
    write_whole(path, whole_model(model, sensor, size))
    return f"the whole path to boxes, for {frames} at {spell_canvas(size)}"


def _write_torch(bundle: Bundle, pretrained: Pretrained, folder: epath.Path, with_detector: bool) -> str:
    method, files = bundle.method(pretrained), {}
    if translator := part(bundle.trained, "translator"):
        files["translator.pth"] = torch_file(to_torch(translator))
    if with_detector or not files:
        files["detector.pth"] = serialise(method.own_detector(bundle.trained), ".pth")
    for name, content in files.items():
        write_whole(folder / name, content)
    detector, own = method.model.detector, bundle.description
    sizes = {"min_size": detector.min_size, "max_size": detector.max_size, "norm_eps": detector.norms.eps}
    resolved = replace(own, detector=replace(own.detector, classes=detector.classes, **sizes))  # type: ignore[arg-type]
    write_json(folder / "model.json", msgspec.to_builtins(resolved, str_keys=True))
    return f"{', '.join(files)} and model.json"
