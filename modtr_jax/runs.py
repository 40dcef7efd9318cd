"""A run's folder: its record, its checkpoints and its log."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
from etils import epath
from flax.traverse_util import flatten_dict

from modtr_jax import UsageError, hosts
from modtr_jax.config import Config, ReportConfig
from modtr_jax.data.scaling import Scaling
from modtr_jax.data.sensor import Sensor
from modtr_jax.detectors import UNTRAINED
from modtr_jax.new_classes import Head
from modtr_jax.storage import Location, locate, write_json
from modtr_jax.threshold import Threshold

FORMAT_VERSION = 1
UNTRAINED_DETECTOR = "detector.safetensors"
MODEL_LABELS = "model_labels"
TIMING = "timing.json"


@dataclass(frozen=True)
class Record:
    """The contents of `config.json`: all that is needed, with the detector's weights, to use a run again."""

    config: Config
    class_mapping: dict[str, str]
    head: Head
    scaling: Scaling
    detector_hash: str
    data_hash: str
    held_out: Sequence[str]
    """The images taken from train for validation, if the set has no validation split."""
    device_count: int
    versions: dict[str, str]
    format_version: int = FORMAT_VERSION
    sensor: Sensor | None = None
    threshold: Threshold = Threshold()
    """Chosen once training has finished."""


@hosts.from_first
def read_record(workdir: Location) -> Record:
    path = locate(workdir) / "config.json"
    if not path.exists():
        raise UsageError(f"{workdir} is not a run: it has no config.json. Give the folder that training wrote.")
    try:
        fields = json.loads(path.read_bytes())
        if fields["format_version"] > FORMAT_VERSION:
            raise UsageError(f"{workdir} has format version {fields['format_version']}. Upgrade modtr-jax to read it.")
        return msgspec.convert(fields, Record)
    except (ValueError, KeyError, TypeError, msgspec.ValidationError) as error:
        raise UsageError(f"{path} is not a run's record: {error}. Give the folder that training wrote.") from error


@hosts.from_first
def write_record(workdir: Location, record: Record) -> None:
    write_json(locate(workdir) / "config.json", msgspec.to_builtins(record))


@hosts.from_first
def earlier_record(workdir: epath.Path, record: Record) -> Record | None:
    """The record of this same experiment, if it was started in the folder. Any other results there are an error."""
    if (workdir / "config.json").exists():
        earlier = read_record(workdir)
        if changes := _differences(earlier, record):
            raise UsageError(f"{workdir} holds another experiment ({changes}). Choose another --workdir.")
        return earlier
    results = ("checkpoints", "metrics.json", "metrics.jsonl", "detections.json", MODEL_LABELS)
    if any((workdir / name).exists() for name in results):
        raise UsageError(f"{workdir} holds other results, which training would overwrite. Choose another --workdir.")
    return None


def require_hosts_agree(record: Record) -> None:
    first, *others = hosts.gather(replace(record, held_out=()))
    for number, other in enumerate(others, start=1):
        if changes := _differences(first, other):
            raise UsageError(f"Host {number} differs from host 0 ({changes}). Give all the same command and data.")


def _differences(old: Record, new: Record) -> str:
    before, after = _identity(old), _identity(new)
    return "; ".join(f"{key}: {before[key]} → {value}" for key, value in after.items() if before[key] != value)


def flat_settings(config: Config) -> dict[str, Any]:
    """Not by msgspec, which leaves out the keys that are newer than a stored config."""
    return flatten_dict(asdict(config), sep=".")


def _identity(record: Record) -> dict[str, Any]:
    """What decides a run's weights. Files count by their contents, so they may move between two starts."""
    places = ("data.root", "data.more_roots", "data.paired_root")
    incidental = (*places, "data.cache_gib", "report.", "train.checkpoint_every", "train.log_")
    settings = {key: value for key, value in flat_settings(record.config).items() if not key.startswith(incidental)}
    if settings["detector.weights"] not in UNTRAINED:
        settings["detector.weights"] = "pretrained"
    return settings | {"the detector's weights": record.detector_hash[:12], "the data": record.data_hash[:12]}


def with_absolute_paths(config: Config) -> Config:
    """So that a run can be used from any folder."""

    def absolute(path: str) -> str:
        is_path = path and path not in UNTRAINED and Path(path).expanduser().exists()
        return str(Path(path).expanduser().resolve()) if is_path else path

    data, detector, translator, report = config.data, config.detector, config.translator, config.report
    more_roots = tuple(map(absolute, data.more_roots))
    return replace(
        config,
        data=replace(data, root=absolute(data.root), more_roots=more_roots, paired_root=absolute(data.paired_root)),
        detector=replace(detector, weights=detector.weights and absolute(detector.weights)),
        translator=replace(translator, weights=absolute(translator.weights)),
        report=replace(report, rgb_root=absolute(report.rgb_root)),
    )


def fingerprint(config: Config) -> str:
    """A few characters that tell one config's default folder from another's."""
    config = replace(with_absolute_paths(config), report=ReportConfig())
    return hashlib.sha256(msgspec.json.encode(config)).hexdigest()[:8]
