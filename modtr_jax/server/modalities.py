"""The modalities that a server answers for, all over one copy of the detector."""

from collections.abc import Sequence
from pathlib import Path

from modtr_jax import UsageError
from modtr_jax.bundle import Bundle
from modtr_jax.data.canvases import spell_canvas
from modtr_jax.data.images import Size
from modtr_jax.deployed import Deployed
from modtr_jax.detectors import transform
from modtr_jax.detectors.detector import Pretrained
from modtr_jax.memory import return_freed_memory
from modtr_jax.predictor import on_devices
from modtr_jax.storage import Location
from modtr_jax.terminal import note

RGB = "rgb"

_PHOTOGRAPH_SHAPES = ((3, 4), (9, 16), (4, 3))
_USUAL_THERMAL_SIZES = ((512, 640), (480, 640))


class Modalities:
    def __init__(self, pretrained: Pretrained, canvases: Sequence[Size], batch_size: int | None) -> None:
        self._hash, self._canvases, self._batch_size = pretrained.digest, tuple(canvases), batch_size
        self._pretrained = Pretrained(pretrained.detector, on_devices(pretrained.variables))
        self.by_name: dict[str, Deployed] = {}
        """Replaced whole at each change, so that other threads can read it without a lock."""

    def add_rgb(self) -> None:
        """Its canvases are at the detector's own resolution, and owe nothing to the other modalities."""
        own = self._pretrained.detector.architecture.convention
        canvases = self._canvases or [
            transform.resized(each, own.min_size, own.max_size) for each in _PHOTOGRAPH_SHAPES
        ]
        self._publish(RGB, Deployed.bare(self._pretrained, canvases, self._batch_size))

    def add(self, name: str, run_or_bundle: Location) -> None:
        """Adds or replaces. Until the new model is compiled, any old one goes on answering."""
        if name == RGB:
            raise UsageError(f"{RGB} is the bare detector. Give {run_or_bundle} another name.")
        self._publish(name, self._load(Bundle.open(run_or_bundle)))

    def remove(self, name: str) -> None:
        self.by_name = {key: model for key, model in self.by_name.items() if key != name}
        note(f"Removed {name}.")

    def _load(self, bundle: Bundle) -> Deployed:
        own = bundle.description
        if own.detector_hash != self._hash:
            raise UsageError(
                f"{bundle.source} is for other weights ({own.detector.name}, hash {own.detector_hash[:12]}) than this "
                f"server's ({self._pretrained.detector.name}, {self._hash[:12]}). Start another server for it."
            )
        if own.sensor is None:
            note(f"{bundle.source} records no frame size. Name that with --canvas, unless it is listed below.")
        canvases = dict.fromkeys([*(own.sensor.canvases if own.sensor else _USUAL_THERMAL_SIZES), *self._canvases])
        return Deployed.of(bundle, self._pretrained, list(canvases), self._batch_size)

    def _publish(self, name: str, model: Deployed) -> None:
        note(f"Compiling {name} for {', '.join(map(spell_canvas, model.predictor.canvases))}.")
        model.predictor.warm()
        model.predictor.drop_merged()
        return_freed_memory()
        self.by_name = self.by_name | {name: model}
        note(f"Serving {name}; its threshold is {model.threshold}.")


class Watcher:
    """Keeps the modalities in step with a folder of bundles. Names given outright are left alone."""

    def __init__(self, folder: Path, modalities: Modalities) -> None:
        self._folder, self._modalities, self._fixed = folder, modalities, set(modalities.by_name)
        self._seen: dict[str, tuple[Path, int, int, int]] = {}

    def look(self) -> None:
        try:
            found = {path.stem: (path, *_version(path)) for path in bundle_files(self._folder)}
        except OSError:  # a file went while it was listed, or a mount is away: the next look will tell
            return
        for name in self._seen.keys() - found.keys() - self._fixed:
            if name in self._modalities.by_name:
                self._modalities.remove(name)
        changed = {name: each[0] for name, each in found.items() if each != self._seen.get(name)}
        self._seen = found
        for name, path in changed.items():
            try:
                if name in self._fixed:
                    raise UsageError(f"The name {name} is taken. Rename the file.")
                self._modalities.add(name, path)
            except Exception as error:  # no file may stop the watching; one still being copied is read once it changes
                note(f"Left out {path}: {error}")


def bundle_files(folder: Path) -> list[Path]:
    """The newest last, so that it wins over another of its name."""
    files = [path for path in folder.iterdir() if not path.name.startswith(".") and path.is_file()]
    return sorted(files, key=_version)


def _version(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ctime_ns, status.st_size, status.st_ino
