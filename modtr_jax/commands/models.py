"""`modtr predict`, `serve`, `export` and `convert`."""

from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from modtr_jax import UsageError
from modtr_jax.arguments import parse
from modtr_jax.config import within_bounds
from modtr_jax.server.settings import Settings


def predict_command(
    inputs: list[Path],
    /,
    out: Path,
    model: str | None = None,
    detector: str | None = None,
    weights: str | None = None,
    threshold: float | None = None,
    translation: bool = False,
    canvas: tuple[str, ...] = (),
    batch_size: int | None = None,
) -> None:
    """Detect objects in images and videos.

    Args:
        inputs: Image or video files, or folders of them.
        out: Where to write detections.json and the annotated pictures and videos.
        model: A run's folder, or a bundle.
        detector: A detector to use as it is, in place of a model.
        weights: The detector's weights file. Default: the official weights, or those that the model records.
        threshold: The lowest score to report. Default: the one that the model chose on val, or 0.5.
        translation: Also draw the detections on what the detector is shown.
        canvas: Sizes like 640x512 to letterbox to, as the server does. Default: each frame at its own size.
        batch_size: Frames at once on each device. Default: 1 on a CPU, else 8.
    """
    if (model is None) == (detector is None):
        raise UsageError("Give either --model RUN_OR_BUNDLE, or --detector NAME for a detector as it is.")

    from modtr_jax.deployed import load, load_bare
    from modtr_jax.prediction import predict

    loader = partial(load if model else load_bare, model or detector or "", weights, canvas, batch_size)
    predict(inputs, out, loader, threshold, translation)


def serve_command(argv: Sequence[str], program: str) -> None:
    """Serve one detector for many sensors over HTTP."""
    settings = within_bounds(parse(Settings, argv, program), Settings, "--")
    _require_extra("serve", "fastapi", "prometheus_client", "python_multipart", "uvicorn")

    from modtr_jax.server.serving import serve

    serve(settings)


def export_command(
    run: str,
    /,
    out: str,
    format: Literal["bundle", "onnx", "torch"] = "bundle",
    with_detector: bool = False,
    weights: str | None = None,
    threshold: float | None = None,
    canvas: str | None = None,
) -> None:
    """Write a trained model as a bundle, as ONNX, or as PyTorch state dicts.

    Args:
        run: A run's folder, or a bundle.
        out: A new file; for torch, a new folder.
        format: A bundle is what predict, serve and modtr_jax.load take in place of a run.
        with_detector: Include the frozen detector. For onnx, that is the whole path from pixels to boxes.
        weights: The detector's weights file, if that is no longer where training had it.
        threshold: The lowest score to report. Default: the one that the run chose on val.
        canvas: The frame size of a whole-path ONNX model, like 640x512. Default: the size that the run trained at.
    """
    if format == "onnx":
        _require_extra("onnx", "onnx", "onnxruntime")

    from modtr_jax.export import export

    export(run, out, format, with_detector, weights, threshold, canvas)


def _require_extra(extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise UsageError(f"This needs the `{extra}` extra. In the checkout, run: pip install '.[{extra}]'")


def convert_command(source: str, /, out: Path, classes: tuple[str, ...] = (), norm_eps: float | None = None) -> None:
    """Convert a detector's weights between PyTorch's files and ours, without torch.

    Args:
        source: A detector's name, for its official weights; a checkpoint file; or a run, for its detector.
        out: A .safetensors file, which also records the classes, or a .pth file with a bare state dict.
        classes: A name for each row of the class head, for a file that is not COCO's.
        norm_eps: The epsilon of the frozen norms. Default: torchvision's for its official files, else 1e-5.
    """
    from modtr_jax import detectors
    from modtr_jax.detectors.weights.converted import TORCH_SUFFIXES, serialise
    from modtr_jax.memory import keep_freed_memory
    from modtr_jax.storage import locate, write_whole
    from modtr_jax.terminal import note

    if out.exists():
        raise UsageError(f"{out} exists already. Remove it, or choose another --out.")
    keep_freed_memory()  # the weights pass through several copies
    if (locate(source) / "config.json").exists():
        from modtr_jax.method import detector_of_run

        if classes or norm_eps is not None:
            raise UsageError(f"{source} is a run, which records its classes and epsilon. Leave those options out.")
        pretrained = detector_of_run(locate(source))
    else:
        name, weights = (source, None) if source.isidentifier() and not Path(source).is_file() else (None, source)
        pretrained = detectors.load(name, weights, classes=classes, norm_eps=norm_eps)
    write_whole(out, serialise(pretrained, out.suffix))
    detector = pretrained.detector
    note(f"Wrote {out}: {detector.name} with {sum(map(bool, detector.classes))} classes, hash {pretrained.digest[:12]}")
    if out.suffix in TORCH_SUFFIXES:
        note(f"Build its model with num_classes={len(detector.classes)} and a norm epsilon of {detector.norms.eps:g}.")
