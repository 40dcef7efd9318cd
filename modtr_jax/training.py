"""A training run from start to finish: set-up, the loop, and the closing comparison."""

import hashlib
import io
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import jax
from etils import epath

from modtr_jax import hosts
from modtr_jax.average_precision import score
from modtr_jax.checkpoints import Checkpoints
from modtr_jax.config import Config, validated
from modtr_jax.data.classes import ClassMap
from modtr_jax.data.dataset import Dataset, require_disjoint
from modtr_jax.data.index import Index
from modtr_jax.data.pipeline import TrainingBatches
from modtr_jax.data.scaling import Scaling
from modtr_jax.data.sensor import Sensor
from modtr_jax.data_sets import describe, map_and_check, open_datasets
from modtr_jax.detectors import UNTRAINED
from modtr_jax.detectors.detector import Pretrained
from modtr_jax.detectors.structures import Variables
from modtr_jax.detectors.weights.converted import serialise
from modtr_jax.devices import data_mesh, prepare_runtime
from modtr_jax.examples import comparison_sheet
from modtr_jax.forgetting import RgbCheck
from modtr_jax.method import Method, bare_predictor, load_detector
from modtr_jax.model_labels import Labeller
from modtr_jax.new_classes import Head, extended_head, fresh_head
from modtr_jax.runs import (
    UNTRAINED_DETECTOR,
    Record,
    earlier_record,
    require_hosts_agree,
    with_absolute_paths,
    write_record,
)
from modtr_jax.scoring import Scored, detect_and_score, write_results
from modtr_jax.storage import Location, exclusive, locate, write_whole
from modtr_jax.terminal import note, show_metrics
from modtr_jax.train_loop import fit
from modtr_jax.train_step import host_slots
from modtr_jax.validation import Validation
from modtr_jax.weight_tree import count_parameters


def train(config: Config, workdir: Location) -> dict[str, Any]:
    """Trains in `workdir`, or resumes the same experiment there, and returns the contents of `metrics.json`."""
    return _train(with_absolute_paths(validated(config)), locate(workdir))


def _train(config: Config, workdir: epath.Path) -> dict[str, Any]:
    prepare_runtime(across_hosts=True)
    device_count = data_mesh(config.train.batch_size).size

    datasets, splits = open_datasets(config), ("train", "val", config.report.split)
    trains, vals, reports = ([dataset.split(name) for dataset in datasets] for name in splits)
    require_disjoint([*trains, *vals, *reports])
    scaling = Scaling.for_frames(config.data.scaling, trains[0].frames)
    for index in (*trains, *vals, *reports):
        for frame in index.frames:
            scaling.check(frame)
    pretrained = load_detector(config.detector, workdir)
    describe(datasets, splits)
    labeller = Labeller(datasets, pretrained, scaling, workdir) if config.data.labels == "model" else None
    rgb = RgbCheck.open(config.report.rgb_root, pretrained) if config.report.rgb_root else None

    record = Record(
        config=config,
        class_mapping={},
        head=Head(pretrained.detector.classes),
        scaling=scaling,
        detector_hash=pretrained.digest,
        data_hash=_data_hash(labeller.inputs if labeller else [*trains, *vals]),
        held_out=_held_out(datasets),
        device_count=device_count,
        versions={name: version(name) for name in ("modtr-jax", "jax", "flax", "optax", "orbax-checkpoint", "grain")},
    )
    require_hosts_agree(record)
    earlier = earlier_record(workdir, record)

    if labeller:
        trains, vals = labeller.label("train"), labeller.label("val")
        reports = [own if own.box_counts() else val for own, val in zip(reports, vals, strict=True)]
    classes = map_and_check(datasets, [*trains, *vals, *reports], pretrained.detector.classes, _adds_classes(config))
    head = earlier.head if earlier else _head(config, classes, pretrained, scaling, trains)
    record = replace(record, class_mapping=classes.targets, head=head)
    method, classes = Method(config, pretrained, scaling, record.head), ClassMap(classes.targets, record.head.classes)
    record = replace(record, sensor=Sensor.of([frame for index in trains for frame in index.frames], method.reader))
    trainable, frozen = method.start()
    parameters = {
        "total": count_parameters(trainable) + count_parameters(frozen),
        "trainable": count_parameters(trainable),
    }

    with exclusive(workdir):
        if not earlier_record(workdir, record):  # asked again, now that no other run can slip in
            write_record(workdir, record)
        if config.detector.weights in UNTRAINED and hosts.is_first() and not (workdir / UNTRAINED_DETECTOR).exists():
            write_whole(workdir / UNTRAINED_DETECTOR, serialise(pretrained))
        if labeller:
            labeller.save()
        note(
            f"Run: {workdir}; training {parameters['trainable']:,} of {parameters['total']:,} parameters "
            f"on {device_count} × {jax.devices()[0].device_kind}"
        )
        validation = Validation(method, vals, classes)
        best = _fit(method, trainable, frozen, trains, validation, classes, workdir) if method.trains else {}
        record = replace(record, threshold=validation.threshold(best))
        note(f"The threshold for predictions is {record.threshold}.")
        metrics = _report(method, best, reports, validation, classes, rgb, parameters, workdir)
        write_record(workdir, record)  # files may have moved, and `report` may have changed, since the first start
    return metrics


def _adds_classes(config: Config) -> bool:
    """No model labels a class that it lacks."""
    return config.detector.head != "keep" and config.data.labels == "set"


def _head(config: Config, classes: ClassMap, pretrained: Pretrained, scaling: Scaling, trains: Sequence[Index]) -> Head:
    if config.detector.head == "new":
        return fresh_head(classes, pretrained.detector.architecture.class_head)
    if classes.detector_classes == pretrained.detector.classes:
        return Head(classes.detector_classes)
    return extended_head(classes, bare_predictor(pretrained, scaling), trains)


def _fit(
    method: Method,
    trainable: Variables,
    frozen: Variables,
    trains: Sequence[Index],
    validation: Validation,
    classes: ClassMap,
    workdir: epath.Path,
) -> Variables:
    config = method.config
    batches = TrainingBatches(
        trains,
        classes,
        method.reader,
        batch_size=config.train.batch_size * config.train.accumulate,
        augment=config.data.augment,
        seed=config.seed,
        cache_bytes=config.data.cache_gib * 2**30,
        slots=host_slots(config.train),
    )
    with Checkpoints(workdir) as checkpoints:
        fit(method.model, config.train, trainable, frozen, batches, validation.scores, checkpoints, workdir)
        return checkpoints.best_variables()


def _report(
    method: Method,
    best: Variables,
    indices: Sequence[Index],
    validation: Validation,
    classes: ClassMap,
    rgb: RgbCheck | None,
    parameters: dict[str, int],
    workdir: epath.Path,
) -> dict[str, Any]:
    config = method.config
    adapted, bare = method.predictor(best), bare_predictor(method.pretrained, method.scaling)

    def compare(index: Index, protocols: Sequence[str] = ()) -> tuple[dict[str, Any], Scored, Scored]:
        if (found := validation.found(best, index)) is None:
            after = detect_and_score(adapted, index, classes, "Scoring", protocols, compiles=False)
        else:
            after = Scored(score(index, classes, found, protocols), found)
        before = after
        if method.trains or method.model.translator:
            before = detect_and_score(bare, index, classes, "Scoring the bare detector", protocols, compiles=False)
        return {**after.scores, "zero_shot": before.scores}, before, after

    index, *more = indices
    metrics, before, after = compare(index, config.report.protocols)
    metrics["parameters"] = parameters
    if more:
        metrics["more_sets"] = {root: compare(each)[0] for root, each in zip(config.data.more_roots, more, strict=True)}
    if rgb:
        metrics["rgb"] = rgb.score(method.rgb_detector(best))
    if hosts.is_first():
        picture = io.BytesIO()
        comparison_sheet(index, classes, adapted, before.found, after.found).save(picture, "PNG")
        write_whole(workdir / "examples.png", picture.getvalue())
    write_results(workdir, metrics, index, classes, after.found)
    show_metrics(metrics, "adapted", config.report.published_ap)
    note(f"See {workdir / 'examples.png'} for inputs, translations and detections.")
    return metrics


def _held_out(datasets: Sequence[Dataset]) -> list[str]:
    without_val = [dataset for dataset in datasets if not dataset.has_val]
    images = [str(frame.image) for dataset in without_val for frame in dataset.split("val").frames]
    if images:
        note(f"There is no val split, so {len(images)} images of train are held out; config.json lists them.")
    return images


def _data_hash(indices: Sequence[Index]) -> str:
    digest = hashlib.sha256()
    for index in indices:
        digest.update(repr(list(index.classes)).encode())
        for frame in index.frames:
            digest.update(b"%d" % frame.header.fingerprint)
            digest.update(frame.boxes.tobytes() + frame.labels.tobytes() + frame.is_ignored.tobytes())
    return digest.hexdigest()
