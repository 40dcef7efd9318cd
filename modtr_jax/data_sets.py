"""A config's data sets, and how their classes meet the detector's."""

from collections.abc import Sequence
from dataclasses import replace

from modtr_jax import UsageError
from modtr_jax.config import Config
from modtr_jax.data.classes import ClassMap, map_classes
from modtr_jax.data.dataset import Dataset
from modtr_jax.data.index import Index
from modtr_jax.demo import DEMO_ROOT, demo_folder
from modtr_jax.terminal import note


def open_datasets(config: Config) -> list[Dataset]:
    """`data.root`, then each of `data.more_roots`."""
    roots = [str(demo_folder()) if root == DEMO_ROOT else root for root in (config.data.root, *config.data.more_roots)]
    return [Dataset(replace(config.data, root=root), config.seed) for root in roots]


def describe(datasets: Sequence[Dataset], splits: Sequence[str]) -> None:
    """Says what was found."""
    for dataset in datasets:
        indices = {index.split: index for index in map(dataset.split, splits)}
        counts = ", ".join(f"{name} {len(index.frames)}" for name, index in indices.items())
        note(f"Data: {dataset.layout.name} in {dataset.layout.root}; images: {counts}")
        for name, index in indices.items():
            if index.repairs:
                note(f"In {name}: {'; '.join(f'{count} {what}' for what, count in index.repairs.items())}")
        if "test" in splits and "test" not in indices:
            note("There is no labelled test split, so the score is on val.")


def map_and_check(
    datasets: Sequence[Dataset], indices: Sequence[Index], detector_classes: Sequence[str], learn: bool = False
) -> ClassMap:
    """Maps the classes of the sets' splits that are in use. See `map_classes` for `learn`."""
    config = datasets[0].config
    presets = {name: target for dataset in datasets for name, target in dataset.layout.class_presets.items()}
    wanted, own = config.classes, [index for index in indices if not index.is_model_labelled]
    if not wanted and len(own) < len(indices):
        # A model's labels have every class that it knows. The set's own labels, if any, tell which ones matter.
        of_own = map_classes(own, detector_classes, (), config.aliases, presets).names().values() if own else ()
        wanted = tuple(of_own) or _classes_with_objects(indices)
    # The first spelling of a class is the one that users see, so the set's own labels come first.
    indices = sorted(indices, key=lambda index: index.is_model_labelled)
    classes = map_classes(indices, detector_classes, wanted, config.aliases, presets, learn)
    note(f"Classes: {'; '.join(classes.describe())}")
    for index in indices:
        require_objects(index, classes)
    return classes


def _classes_with_objects(indices: Sequence[Index]) -> tuple[str, ...]:
    found = set()
    for index in indices:
        names = list(index.classes)
        found |= {names[label] for frame in index.frames for label in frame.labels[~frame.is_ignored]}
    return tuple(sorted(found))


def require_objects(index: Index, classes: ClassMap) -> None:
    rows = classes.rows(index)
    if not any(((rows[frame.labels] >= 0) & ~frame.is_ignored).any() for frame in index.frames):
        remedy = "Lower data.sure_score" if index.is_model_labelled else "Check the labels with `modtr inspect`"
        raise UsageError(
            f"The {len(index.frames)} images of the {index.title} split have no box of the classes in use "
            f"({', '.join(classes.names().values())}). {remedy}."
        )
