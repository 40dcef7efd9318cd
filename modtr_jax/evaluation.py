"""Scores a run, or a config's model as it is, on a split."""

from dataclasses import replace
from typing import Any

from modtr_jax import UsageError
from modtr_jax.config import Config, TensorFactConfig, validated
from modtr_jax.data.scaling import Scaling
from modtr_jax.data_sets import describe, map_and_check, open_datasets
from modtr_jax.detectors import UNTRAINED
from modtr_jax.detectors.structures import Variables
from modtr_jax.devices import prepare_runtime
from modtr_jax.forgetting import RgbCheck
from modtr_jax.method import Method, load_detector, load_run
from modtr_jax.new_classes import Head
from modtr_jax.runs import read_record
from modtr_jax.scoring import detect_and_score, write_results
from modtr_jax.storage import Location, locate
from modtr_jax.terminal import show_metrics


def evaluate(
    config: Config | None = None,
    workdir: Location | None = None,
    *,
    split: str | None = None,
    out: Location | None = None,
) -> dict[str, Any]:
    """Returns the scores, and writes them with the detections to `out` if that is given.

    Args:
        config: by itself, scores what needs no training: the detector, factorised, or behind equalisation or a
            translator from a file, if the config says so. With a run, it replaces the run's own config.
        workdir: a run, whose best checkpoint is scored.
        split: the default is `config.report.split`.
    """
    prepare_runtime(across_hosts=True)
    record = read_record(workdir) if workdir else None
    config = config or (record.config if record else None)
    if config is None:
        raise UsageError("Give a run to score with --workdir, or a detector and a set with --config.")
    if out and (locate(out) / "config.json").exists():
        raise UsageError(f"{out} is a run, and its own metrics.json would be overwritten. Choose another --out.")
    config, split = validated(config), split or config.report.split

    datasets = open_datasets(config)
    index, *more = [dataset.split(split) for dataset in datasets]
    is_as_trained = record and record.config.data.scaling == config.data.scaling
    scaling = record.scaling if record and is_as_trained else Scaling.for_frames(config.data.scaling, index.frames)
    method, trained = (
        load_run(locate(workdir), record, config, scaling) if record and workdir else _as_is(config, scaling)
    )
    describe(datasets, [split])
    learn = not record and config.detector.head != "keep"
    classes = map_and_check(datasets, [index, *more], method.head.classes, learn)
    rgb = RgbCheck.open(config.report.rgb_root, method.pretrained) if config.report.rgb_root else None

    predictor = method.predictor(trained)
    metrics, found = detect_and_score(predictor, index, classes, "Evaluating", config.report.protocols)
    if more:
        scores = (detect_and_score(predictor, each, classes, "Evaluating").scores for each in more)
        metrics["more_sets"] = dict(zip(config.data.more_roots, scores, strict=True))
    if rgb:
        metrics["rgb"] = rgb.score(method.rgb_detector(trained))
    show_metrics(metrics, "adapted" if record or method.model.translator else "zero-shot", config.report.published_ap)
    if out:
        write_results(locate(out), metrics, index, classes, found)
    return metrics


def _as_is(config: Config, scaling: Scaling) -> tuple[Method, Variables]:
    translator = config.translator
    if translator.kind == "unet" and translator.weights in UNTRAINED:
        translator = replace(translator, kind="none")
    detector = replace(config.detector, head="keep", trainable=())
    factorised = TensorFactConfig(config.tensorfact.alpha, layers=config.tensorfact.layers)
    config = replace(config, translator=translator, detector=detector, tensorfact=factorised)
    pretrained = load_detector(config.detector)
    method = Method(config, pretrained, scaling, Head(pretrained.detector.classes))
    return method, method.start()[0]
