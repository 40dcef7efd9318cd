"""Each task of the speed table, through the function or command that users call."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import modtr_jax
from benchmarks.timing import end_lap
from benchmarks.workloads import Workload, example


def contender(workload: Workload, folder: Path) -> Callable[[], object]:
    sys.modules["torch"] = None  # as in a user's install; tensorboardX would load it
    return _TASKS[workload.task](workload, folder)


def write_model(workload: Workload, folder: Path) -> None:
    """An untrained translator, as a bundle and as smp's state dict."""
    from modtr_jax.bundle import Bundle, Description
    from modtr_jax.data.scaling import Scaling
    from modtr_jax.export import export
    from modtr_jax.method import Method, load_detector
    from modtr_jax.new_classes import Head
    from modtr_jax.threshold import Threshold

    config = workload.config(folder)
    pretrained = load_detector(config.detector)
    head, names = Head(pretrained.detector.classes), {row: pretrained.detector.classes[row] for row in (1, 2, 3)}
    settings = config.detector, config.translator, config.tensorfact
    description = Description(*settings, pretrained.digest, head, names, Scaling(), None, Threshold())
    bundle = Bundle(folder, description, Method(config, pretrained, Scaling(), head).start()[0])
    (folder / "bundle").write_bytes(bundle.serialise(pretrained, with_detector=False))
    export(folder / "bundle", folder / "torch", "torch", False, None, None, None)


def _train(workload: Workload, folder: Path) -> Callable[[], object]:
    """A lap is one turn of the real training loop, with its reading and logging."""
    from modtr_jax import train_loop

    make_train_step, config = train_loop.make_train_step, workload.config(folder)
    if os.environ["BENCHMARK_DEVICE"] != "cpu":
        config = replace(config, train=replace(config.train, precision="bfloat16"))

    def make_timed_step(*settings: object) -> Callable[..., object]:
        step = make_train_step(*settings)

        def timed_step(*arguments: object) -> object:
            state, measurements = step(*arguments)
            assert not measurements["skipped"]
            end_lap()
            return state, measurements

        return timed_step

    mock.patch.object(train_loop, "make_train_step", make_timed_step).start()
    return partial(modtr_jax.train, config, tempfile.mkdtemp(dir=folder))


def _predict(workload: Workload, folder: Path) -> Callable[[], object]:
    return partial(modtr_jax.load(folder / "bundle"), list(example(workload, workload.batch)[0]))


def _evaluate(workload: Workload, folder: Path) -> Callable[[], object]:
    config = workload.config(folder)
    translator = replace(config.translator, weights=str(folder / "torch/translator.pth"))
    return partial(modtr_jax.evaluate, replace(config, translator=translator))


def _command(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "modtr_jax", *map(str, arguments)], check=True, capture_output=True)


def _convert(workload: Workload, folder: Path) -> Callable[[], object]:
    return lambda: _command("convert", workload.detector, "--out", Path(tempfile.mkdtemp(dir=folder), "a.safetensors"))


def _help(workload: Workload, folder: Path) -> Callable[[], object]:
    return partial(_command, "train", "--config", "flir_retinanet", "--help")


_TASKS = {"train": _train, "predict": _predict, "evaluate": _evaluate, "convert": _convert, "help": _help}
