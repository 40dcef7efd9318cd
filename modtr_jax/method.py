"""From a config to its model and weights, whether they are about to train or are those of a run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import jax
from etils import epath

from modtr_jax import UsageError, detectors, hosts
from modtr_jax.config import Config, DetectorConfig
from modtr_jax.data.images import Size
from modtr_jax.data.scaling import FrameReader, Scaling
from modtr_jax.detectors import UNTRAINED
from modtr_jax.detectors.detector import Pretrained
from modtr_jax.detectors.structures import LossOptions, Variables
from modtr_jax.equalisation import Equaliser
from modtr_jax.model import Model
from modtr_jax.new_classes import Head
from modtr_jax.predictor import Predictor
from modtr_jax.runs import UNTRAINED_DETECTOR, Record, read_record
from modtr_jax.storage import locate
from modtr_jax.tensorfact import Plan, by_kernel
from modtr_jax.translator import Translator
from modtr_jax.weight_tree import join, merge, part, partition, without


@dataclass(frozen=True)
class Method:
    config: Config
    pretrained: Pretrained
    scaling: Scaling
    head: Head

    @property
    def model(self) -> Model:
        translators = {"unet": Translator(self.config.translator), "equalise": Equaliser(), "none": None}
        own = self.config.detector
        options = LossOptions(own.smooth_l1_beta, own.proposals, own.auxiliary_weight, self.config.train.class_weight)
        return Model(
            replace(self.pretrained.detector, classes=self.head.classes),
            translators[self.config.translator.kind],  # type: ignore[arg-type]
            self.head.silenced_rows,
            learns_detector_norms="norms" in self._trained_patterns,
            precision=self.config.train.precision,
            tensorfact=self.config.tensorfact,
            loss_options=options,
            # One image already keeps a CPU's cores busy.
            detects_singly=jax.default_backend() == "cpu" and not _trains_detector(self.config, self.head),
        )

    @property
    def reader(self) -> FrameReader:
        translator = self.config.translator
        return FrameReader(self.scaling, translator.max_size if translator.kind == "unet" else None)

    @property
    def trains(self) -> bool:
        return _trains(self.config, self.head)

    def start(self) -> tuple[Variables, Variables]:
        """The trainable variables before the first step, and the frozen ones."""
        key, model = jax.random.key(self.config.seed), self.model
        class_head, parts = model.detector.architecture.class_head, {"detector": self.pretrained.variables}
        if isinstance(model.translator, Translator):
            parts["translator"] = model.translator.init(key)
        if self.head.donors:
            parts["new_rows"] = {"params": class_head.copy_rows(self.pretrained.variables["params"], self.head.donors)}
        if self._is_new_head:
            parts["detector"] = merge(parts["detector"], {"params": model.detector.init_class_head(key)})
        parts["branches"] = {"params": hosts.from_first(self._plan.branches)(self.config.seed)}
        replaced = [("detector", *path) for path in by_kernel(self._factors.get("params", {}).get("factors", {}))]
        trainable, frozen = (without(each, *replaced) for each in partition(join(**parts), self._trained_patterns))
        if self.config.tensorfact.has_branches:
            return trainable, merge(frozen, self._factors)
        return merge(trainable, self._factors), frozen

    def predictor(self, trained: Variables, canvases: Sequence[Size] = (), batch_size: int | None = None) -> Predictor:
        return Predictor(self.model, self._over_pretrained(trained), self.reader, canvases, batch_size)

    def rgb_detector(self, trained: Variables) -> Pretrained:
        """What is left for RGB: the detector with whatever training changed in it, without added rows or adapter."""
        is_all_adapter = self.config.tensorfact.has_branches and not self.config.detector.trainable
        if is_all_adapter or not (part(trained, "detector") or part(trained, "factors")):
            return self.pretrained
        detector = self.model.detector if self._is_new_head else self.pretrained.detector
        variables = without(self._over_pretrained(trained), ("new_rows",), ("branches",))
        return Pretrained(detector, jax.device_get(self.model.detector_variables(variables)))

    def own_detector(self, trained: Variables) -> Pretrained:
        """The detector as this method runs it."""
        variables = self.model.detector_variables(self._over_pretrained(trained))
        return Pretrained(self.model.detector, jax.device_get(variables))

    @property
    def _is_new_head(self) -> bool:
        return self.config.detector.head == "new"

    @property
    def _new_head_patterns(self) -> list[str]:
        return self.pretrained.detector.architecture.class_head.patterns if self._is_new_head else []

    @property
    def _trained_patterns(self) -> list[str]:
        """For the detector's variables that the run has its own copy of."""
        config = self.config
        of_adapter = config.tensorfact.also_train if config.tensorfact.has_branches else ()
        if of_adapter is None:
            of_adapter = self.pretrained.detector.architecture.tensorfact_also_train
        return [*config.detector.trainable, *of_adapter, *self._new_head_patterns]

    @cached_property
    def _plan(self) -> Plan:
        return Plan.of(self.config.tensorfact, self.pretrained, excluded=self._new_head_patterns)

    @cached_property
    def _factors(self) -> Variables:
        return join(factors={"params": hosts.from_first(self._plan.factors)()})

    def _over_pretrained(self, trained: Variables) -> Variables:
        return merge(join(detector=self.pretrained.variables), self._factors, trained)


def bare_predictor(
    pretrained: Pretrained, scaling: Scaling, canvases: Sequence[Size] = (), batch_size: int | None = None
) -> Predictor:
    variables = join(detector=pretrained.variables)
    return Predictor(Model(pretrained.detector), variables, FrameReader(scaling), canvases, batch_size)


@hosts.from_first
def load_detector(config: DetectorConfig, workdir: epath.Path | None = None) -> Pretrained:
    """`workdir` is the run that the detector is for. It keeps any random weights, which machines draw differently."""
    weights = config.weights
    if weights in UNTRAINED and workdir and (workdir / UNTRAINED_DETECTOR).exists():
        weights = str(workdir / UNTRAINED_DETECTOR)
    if weights and weights not in UNTRAINED and locate(weights).is_dir():
        loaded = detector_of_run(locate(weights))
        if (name := loaded.detector.name) != config.name:
            raise UsageError(f"The detector of {weights} is {name}, not {config.name}. Name {name} as the detector.")
    else:
        loaded = detectors.load(config.name, weights, classes=config.classes, norm_eps=config.norm_eps)
    return configured(loaded, config)


def configured(loaded: Pretrained, config: DetectorConfig) -> Pretrained:
    """With the config's sizes."""
    own = loaded.detector.architecture.convention
    min_size, max_size = config.min_size or own.min_size, config.max_size or own.max_size
    detector = replace(loaded.detector, min_size=min_size, max_size=max_size)
    return Pretrained(detector, loaded.variables)


def detector_of_run(workdir: epath.Path) -> Pretrained:
    record = read_record(workdir)
    method, trained = load_run(workdir, record, record.config, record.scaling)
    return method.own_detector(trained)


@hosts.from_first
def load_run(workdir: epath.Path, record: Record, config: Config, scaling: Scaling) -> tuple[Method, Variables]:
    """A run's method and its best trained variables. `config` is the run's own, with any overrides."""
    fixed = {
        "translator": ("kind", "encoder", "fusion", "residual_scale"),
        "detector": ("head", "trainable"),
        "tensorfact": ("alpha", "delta_alpha", "rank", "layers", "also_train"),
    }
    for group, keys in fixed.items():
        for key in keys:
            if getattr(getattr(config, group), key) != getattr(getattr(record.config, group), key):
                raise UsageError(f"{group}.{key} is fixed by training, so it cannot be changed for {workdir}.")
    pretrained = load_detector(config.detector, workdir)
    require_hash(pretrained, record.detector_hash, workdir, config.detector.weights)
    return Method(config, pretrained, scaling, record.head), trained_variables(workdir, record)


def trained_variables(workdir: epath.Path, record: Record) -> Variables:
    if not _trains(record.config, record.head):
        return {}
    from modtr_jax.checkpoints import Checkpoints  # a bundle need not wait for Orbax

    with Checkpoints(workdir, read_only=True) as checkpoints:
        return checkpoints.best_variables()


def require_hash(pretrained: Pretrained, expected: str, model: object, weights: str | None) -> None:
    if pretrained.digest != expected:
        raise UsageError(
            f"{model} was trained with other detector weights than {weights or 'the official ones'} "
            f"(hash {expected[:12]}, not {pretrained.digest[:12]}). Name the file that it was trained with."
        )


def _trains(config: Config, head: Head) -> bool:
    return config.translator.kind == "unet" or _trains_detector(config, head)


def _trains_detector(config: Config, head: Head) -> bool:
    return bool(config.tensorfact.is_on or config.detector.trainable or config.detector.head == "new" or head.donors)
