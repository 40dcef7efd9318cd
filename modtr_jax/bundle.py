"""A bundle: one safetensors file with all that a run learnt, and all that is needed to use it."""

import hashlib
import json
from dataclasses import dataclass, replace
from typing import Self

import msgspec
import numpy as np
import safetensors.numpy
from etils import epath
from flax.traverse_util import flatten_dict, unflatten_dict

from modtr_jax import UsageError
from modtr_jax.config import Config, DetectorConfig, TensorFactConfig, TranslatorConfig
from modtr_jax.data.classes import ClassMap
from modtr_jax.data.scaling import Scaling
from modtr_jax.data.sensor import Sensor
from modtr_jax.detectors import UNTRAINED
from modtr_jax.detectors.detector import Detector, Pretrained
from modtr_jax.detectors.structures import Variables
from modtr_jax.method import Method, configured, load_detector, require_hash, trained_variables
from modtr_jax.new_classes import Head
from modtr_jax.runs import read_record
from modtr_jax.storage import Location, locate
from modtr_jax.threshold import Threshold

FORMAT_VERSION = 1
_METADATA_KEY = "modtr_bundle"


@dataclass(frozen=True)
class Description:
    detector: DetectorConfig
    translator: TranslatorConfig
    tensorfact: TensorFactConfig
    detector_hash: str
    head: Head
    names: dict[int, str]
    """The rows of the class head that are reported, under the set's names."""
    scaling: Scaling
    sensor: Sensor | None
    threshold: Threshold
    format_version: int = FORMAT_VERSION


@dataclass(frozen=True)
class Bundle:
    source: epath.Path
    description: Description
    trained: Variables
    own_detector: Pretrained | None = None
    """The frozen detector, if the file holds that too."""

    @classmethod
    def open(cls, run_or_bundle: Location) -> Self:
        path = locate(run_or_bundle)
        if not path.exists():
            raise UsageError(f"There is no run or bundle at {path}.")
        return cls._of_run(path) if path.is_dir() else cls._read(path)

    def detector(self, weights: str | None = None) -> Pretrained:
        """The frozen detector: the bundle's own, or from `weights`, or from where training had it."""
        config = replace(self.description.detector, weights=weights or self.description.detector.weights)
        pretrained = self.own_detector or load_detector(config, self.source)
        require_hash(pretrained, self.description.detector_hash, self.source, config.weights)
        return pretrained

    def method(self, pretrained: Pretrained) -> Method:
        own = self.description
        config = Config(detector=own.detector, translator=own.translator, tensorfact=own.tensorfact)
        return Method(config, configured(pretrained, own.detector), own.scaling, own.head)

    def serialise(self, pretrained: Pretrained, with_detector: bool) -> bytes:
        """Untrained weights are always included, since no other machine could draw them again."""
        own, detector = self.description.detector, pretrained.detector
        is_included = with_detector or own.weights in UNTRAINED
        own = replace(own, classes=detector.classes, norm_eps=detector.norms.eps)
        trees = {"trained": self.trained, "detector": pretrained.variables if is_included else {}}
        tensors = {name: np.asarray(array, order="C") for name, array in flatten_dict(trees, sep="/").items()}
        description = msgspec.json.encode(replace(self.description, detector=own)).decode()
        return safetensors.numpy.save(tensors, {_METADATA_KEY: description, "sha256": _checksum(description, tensors)})

    @classmethod
    def _of_run(cls, workdir: epath.Path) -> Self:
        record = read_record(workdir)
        description = Description(
            detector=record.config.detector,
            # Where the translator started no longer matters.
            translator=replace(record.config.translator, weights=TranslatorConfig.weights),
            tensorfact=record.config.tensorfact,
            detector_hash=record.detector_hash,
            head=record.head,
            names=ClassMap(record.class_mapping, record.head.classes).names(),
            scaling=record.scaling,
            sensor=record.sensor,
            threshold=record.threshold,
        )
        return cls(workdir, description, trained_variables(workdir, record))

    @classmethod
    def _read(cls, path: epath.Path) -> Self:
        damaged = UsageError(f"{path} is truncated or damaged. Copy it again.")
        with path.open("rb") as file:
            start = file.read(2**20)
            if _METADATA_KEY.encode() not in start:
                raise UsageError(f"{path} is not a bundle. Make one with `modtr export RUN --format bundle`.")
            content = start + file.read()  # not mapped: a server's bundles get overwritten
        try:
            metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]
            if (version := json.loads(metadata[_METADATA_KEY])["format_version"]) > FORMAT_VERSION:
                raise UsageError(f"{path} has format version {version}. Upgrade modtr-jax to read it.")
            tensors = safetensors.numpy.load(content)
            description = msgspec.json.decode(metadata[_METADATA_KEY], type=Description)
        except (ValueError, KeyError, msgspec.DecodeError, safetensors.SafetensorError) as error:
            raise damaged from error
        if metadata.get("sha256") != _checksum(metadata[_METADATA_KEY], tensors):
            raise damaged
        trees, own = unflatten_dict(tensors, sep="/"), description.detector
        detector = Detector.standard(own.name, own.classes, own.norm_eps)
        included = Pretrained(detector, trees["detector"]) if "detector" in trees else None
        return cls(path, description, trees.get("trained", {}), included)


def _checksum(description: str, tensors: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(description.encode())
    for name, array in sorted(tensors.items()):
        digest.update(name.encode())
        digest.update(array.data)
    return digest.hexdigest()
