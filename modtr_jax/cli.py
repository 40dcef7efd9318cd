"""The `modtr` command. Each subcommand imports JAX only once its arguments are known to be good."""

import io
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import tyro

from modtr_jax import UsageError
from modtr_jax.arguments import parse, parse_known, take_option
from modtr_jax.config import Config, validated, within_bounds
from modtr_jax.config_files import first_stage, load_config, shipped_configs, shipped_methods
from modtr_jax.data import DataError
from modtr_jax.data.config import DataConfig
from modtr_jax.detectors import WeightsError
from modtr_jax.server.settings import Settings
from modtr_jax.stopping import Stopped


@dataclass(frozen=True)
class _Train:
    config: Config
    workdir: str | None = None
    """The run's folder. The same command resumes there. Default: runs/NAME-HASH, by the config."""


@dataclass(frozen=True)
class _Eval:
    config: Config
    split: str | None = None
    """Default: test, or val where there is none."""
    out: str | None = None
    """Where to write metrics.json and detections.json. Default: a new folder in the run, or in runs/."""


@dataclass(frozen=True)
class _Sweep:
    """Train configs × methods × overrides × seeds, and report. Any --config.KEY=VALUE applies to every run."""

    config: tuple[str, ...]
    """Config files, or shipped configs' names."""
    out: Path
    """The sweep's folder. The same command there skips the finished runs and resumes the others."""
    method: tuple[str, ...] = ()
    """Methods to apply to each config."""
    grid: tyro.conf.UseAppendAction[list[str]] = field(default_factory=list)
    """A key and its values, such as train.lr=1e-4,3e-4. Repeat it for more keys."""
    first: str | None = None
    """A config to train first, whose detector the others start from. Set its keys with --grid first.KEY=VALUE."""
    seeds: tuple[str, ...] = ()
    """Default: each config's own."""
    gpus: tuple[str, ...] = ()
    """GPU numbers, each of which takes one run at a time. Default: one run at a time, on all devices."""


def _parse_train(argv: Sequence[str], program: str) -> tuple[_Train, str]:
    """The arguments, and a name for the experiment."""
    source, argv = take_option(argv, "--config", program)
    method, argv = take_option(argv, "--method", program)
    usage = (
        f"{_train.__doc__}\n\nStart from --config FILE, or from a shipped one: {', '.join(shipped_configs())}.\n\n"
        f"--method turns that config into one of: {', '.join(shipped_methods())}."
    )
    default = _Train(load_config(source, method) if source else Config())
    arguments = parse(_Train, argv, program, default=default, description=usage)
    if source is None:
        raise UsageError(f"Pass --config with a file, or with one of: {', '.join(shipped_configs())}.")
    if (stage := first_stage(method or source)) and arguments.config.detector.weights is None:
        raise UsageError(
            f"This method starts from a trained detector. Train with --method {stage} first, "
            "then pass that run as --config.detector.weights=RUN."
        )
    name = "-".join(Path(each).stem for each in (source, method) if each)
    return replace(arguments, config=validated(arguments.config)), name


def _train(argv: Sequence[str], program: str) -> None:
    """Adapt a detector to a data set."""
    arguments, name = _parse_train(argv, program)

    from modtr_jax.runs import fingerprint
    from modtr_jax.training import train

    train(arguments.config, arguments.workdir or Path("runs", f"{name}-{fingerprint(arguments.config)}"))


def _sweep(argv: Sequence[str], program: str) -> None:
    """Train a grid of configs, methods, overrides and seeds."""
    arguments, overrides = parse_known(_Sweep, argv, program)
    if arguments.out.parts[:1] == ("gs:",):
        raise UsageError("A sweep's folder cannot be in a bucket. Give a local --out.")

    from modtr_jax import sweep
    from modtr_jax.report import report

    grid = sweep.Grid(arguments.config, arguments.method, arguments.grid, arguments.seeds, overrides, arguments.first)
    jobs = sweep.plan(grid, arguments.out, lambda argv: _parse_train(argv, program)[0].config)
    failed = sweep.run(jobs, arguments.gpus)
    if len(failed) < len(jobs):
        report([job.workdir for job in jobs if job not in failed], arguments.out)
    if failed:
        sys.exit(f"{len(failed)} of {len(jobs)} runs failed. The same command tries them again.")


def _report(folders: list[Path], /, out: Path | None = None) -> None:
    """Tabulate finished runs as mean ± standard deviation over seeds, and draw their curves.

    Args:
        folders: Runs, or folders that hold runs at any depth.
        out: Where to write report.md, report.csv, report.tex and curves.png. Default: the first folder.
    """
    from modtr_jax.report import report

    report(folders, out or folders[0])


def _eval(argv: Sequence[str], program: str) -> None:
    """Score a run (--workdir RUN), or a detector as it is (--config FILE [--method NAME])."""
    source, argv = take_option(argv, "--config", program)
    method, argv = take_option(argv, "--method", program)
    workdir, argv = take_option(argv, "--workdir", program)
    base = load_config(source, method) if source else Config()
    if workdir:
        from modtr_jax.devices import prepare_runtime
        from modtr_jax.runs import read_record

        prepare_runtime(across_hosts=True)
        base = read_record(workdir).config
    arguments = parse(_Eval, argv, program, default=_Eval(base), description=_eval.__doc__)
    if bool(source) == bool(workdir) or (method and workdir):
        raise UsageError("Give either --workdir RUN to score a run, or --config FILE to score a detector as it is.")
    config = validated(arguments.config)

    from modtr_jax.evaluation import evaluate
    from modtr_jax.runs import fingerprint

    name = f"{arguments.split or config.report.split}-{fingerprint(config)}"
    out = f"{workdir}/eval/{name}" if workdir else f"runs/{Path(source or '').stem}-zero-shot-{name}"
    evaluate(config, workdir, split=arguments.split, out=arguments.out or out)


def _predict(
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


def _serve(argv: Sequence[str], program: str) -> None:
    """Serve one detector for many sensors over HTTP."""
    settings = within_bounds(parse(Settings, argv, program), Settings, "--")
    _require_extra("serve", "fastapi", "prometheus_client", "python_multipart", "uvicorn")

    from modtr_jax.server.serving import serve

    serve(settings)


def _export(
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


def _convert(source: str, /, out: Path, classes: tuple[str, ...] = (), norm_eps: float | None = None) -> None:
    """Convert a detector's weights between PyTorch's files and ours, without torch.

    Args:
        source: A detector's name, for its official weights; a checkpoint file; or a run, for its detector.
        out: A .safetensors file, which also records the classes, or a .pth file with a bare state dict.
        classes: A name for each row of the class head, for a file that is not COCO's.
        norm_eps: The epsilon of the frozen norms. Default: torchvision's for its official files, else 1e-5.
    """
    from modtr_jax import detectors
    from modtr_jax.detectors.weights.converted import TORCH_SUFFIXES, serialise
    from modtr_jax.method import detector_of_run
    from modtr_jax.storage import locate, write_whole
    from modtr_jax.terminal import note

    if out.exists():
        raise UsageError(f"{out} exists already. Remove it, or choose another --out.")
    if (locate(source) / "config.json").exists():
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


def _inspect(root: str, /, json: bool = False, out: Path | None = None, data: DataConfig = DataConfig()) -> None:
    """Describe a data set, and look for problems in it.

    Args:
        root: The set's folder.
        json: Print only the counts of images and boxes, as JSON.
        out: The contact sheet's file. Default: runs/NAME-contact-sheet.jpg.
    """
    from modtr_jax.inspection import inspect

    inspect(replace(data, root=root), json, out)


def _prepare(root: str, /, out: str, data: DataConfig = DataConfig()) -> None:
    """Write a data set as tensorflow-datasets ArrayRecord shards, which data.root accepts.

    Args:
        root: The set's folder.
        out: A new folder for the shards.
    """
    from modtr_jax.data.dataset import Dataset
    from modtr_jax.data.shards import write_shards
    from modtr_jax.terminal import note

    counts = write_shards(Dataset(replace(data, root=root)), out)
    note(f"Wrote {out}; images: {', '.join(f'{split} {count}' for split, count in counts.items())}")


_COMMANDS: dict[str, Callable[..., None]] = {
    "train": _train,
    "eval": _eval,
    "predict": _predict,
    "serve": _serve,
    "export": _export,
    "convert": _convert,
    "sweep": _sweep,
    "report": _report,
    "inspect": _inspect,
    "prepare": _prepare,
}


def main(argv: Sequence[str] | None = None) -> None:
    """A user's mistake ends with status 2 and one message."""
    name, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as on stderr: any name prints in any locale
    try:
        if name in ("-h", "--help"):
            summaries = (f"  {key:9}{(command.__doc__ or '').splitlines()[0]}" for key, command in _COMMANDS.items())
            print("usage: modtr COMMAND [--help] ...", "", *summaries, sep="\n")
        elif name not in _COMMANDS:
            raise UsageError(f"There is no command {name!r}. Choose from: {', '.join(_COMMANDS)}.")
        elif name in ("train", "eval", "sweep", "serve"):  # these parse their own arguments
            _COMMANDS[name](rest, f"modtr {name}")
        else:
            parse(_COMMANDS[name], rest, f"modtr {name}")
    except (UsageError, DataError, WeightsError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        _leave_other_hosts(2)
        sys.exit(2)
    except Stopped as stop:
        sys.exit(stop.exit_status)
    except KeyboardInterrupt:
        _leave_other_hosts(130)
        sys.exit(130)
    except Exception:
        _leave_other_hosts(1, traceback.format_exc())
        raise


def _leave_other_hosts(status: int, last_words: str = "") -> None:
    """An ordinary exit would wait minutes for hosts that are themselves waiting for this one."""
    if "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
        print(last_words, end="", file=sys.stderr, flush=True)
        os._exit(status)
