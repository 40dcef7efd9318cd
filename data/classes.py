"""Maps a set's classes to a detector's, by name."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from modtr_jax.data import DataError
from modtr_jax.data.index import Index

DROP, IGNORE = "drop", "ignore"
DROPPED, IGNORED = -1, -2
"""What stands in place of a row of the class head: boxes that count as background, and as neither."""

_ALIASES = {
    "people": "person",
    "persons": "person",
    "pedestrian": "person",
    "human": "person",
    "bike": "bicycle",
    "cars": "car",
    "motor": "motorcycle",
    "motorbike": "motorcycle",
    "aeroplane": "airplane",
    "light": "traffic light",
    "hydrant": "fire hydrant",
    "sofa": "couch",
    "tvmonitor": "tv",
    "dontcare": IGNORE,
}


@dataclass(frozen=True)
class ClassMap:
    targets: dict[str, str]
    """Each class as the set spells it, with the detector's class, `drop` or `ignore`."""
    detector_classes: tuple[str, ...]

    def rows(self, index: Index) -> Int[np.ndarray, "classes"]:
        """For each class of the index, its row in the class head, `DROPPED` or `IGNORED`."""
        return np.array([self._row(self.targets.get(name, DROP)) for name in index.classes], np.int32)

    def names(self) -> dict[int, str]:
        """The rows in use, each with the set's first name for it."""
        rows = {self._row(target): name for name, target in reversed(self.targets.items())}
        return {row: name for row, name in sorted(rows.items()) if row >= 0}

    def describe(self) -> list[str]:
        """One line per target, which says so where classes merge."""
        lines = []
        for target in dict.fromkeys(self.targets.values()):
            names = [name for name in self.targets if self.targets[name] == target]
            outcome = {DROP: "dropped", IGNORE: "ignored regions"}.get(target)
            lines.append(f"{', '.join(names)} → {outcome or target + ' (merged)' * (len(names) > 1)}")
        return lines

    def _row(self, target: str) -> int:
        return {DROP: DROPPED, IGNORE: IGNORED}.get(target) or self.detector_classes.index(target)


def match_classes(
    names: Iterable[str], detector_classes: Sequence[str], aliases: Sequence[str], presets: Mapping[str, str]
) -> dict[str, str | None]:
    """Each name's target, if any. The user's aliases win over presets, and those over the detector's names."""
    known = {name_key(name): name for name in (*detector_classes, DROP, IGNORE) if name}
    common = {name: known.get(name_key(target)) for name, target in _ALIASES.items()}
    table = common | known | {name_key(name): target for name, target in presets.items()}
    for alias in aliases:
        name, _, target = alias.rpartition("=")
        if not name or name_key(target) not in known:
            raise DataError(
                f"data.aliases has {alias!r}. Write NAME=TARGET, where TARGET is a class of the detector, "
                f"`{IGNORE}` or `{DROP}`.{_suggestion(target, known.values())}"
            )
        table[name_key(name)] = known[name_key(target)]
    return {name: table.get(name_key(name)) for name in names}


def map_classes(
    indices: Sequence[Index],
    detector_classes: Sequence[str],
    wanted: Sequence[str] = (),
    aliases: Sequence[str] = (),
    presets: Mapping[str, str] | None = None,
    learn: bool = False,
) -> ClassMap:
    """Maps every class that has boxes, and refuses to lose one silently.

    With `learn`, the classes that the detector lacks are appended to its own.
    """
    names = list(dict.fromkeys(name for index in indices for name in index.box_counts()))
    presets = {name: target for name, target in (presets or {}).items() if name_key(name) not in map(name_key, wanted)}
    known_count = len(detector_classes)
    if learn:
        detector_classes = [*detector_classes, *_lacking(names, detector_classes, aliases, presets)]
    matches = match_classes([*names, *wanted], detector_classes, aliases, presets)
    for name in wanted:
        if matches[name] is None and name_key(name) not in map(name_key, names):
            raise DataError(f"data.classes has {name!r}, which the set lacks. Its classes are: {', '.join(names)}.")
    selected = {matches[name] or name_key(name) for name in wanted} | {IGNORE}
    annotated = {matches[name] for index in indices if not index.is_model_labelled for name in index.box_counts()}

    def target_of(name: str) -> str | None:
        match = matches[name]
        if not wanted or (match or name_key(name)) in selected:
            return match
        # What only a model has named may be a class in use by another name: its truck may be the set's car.
        return DROP if match in (*annotated, DROP) else IGNORE

    targets = {name: target_of(name) for name in names}

    unknown = [name for name, target in targets.items() if target is None]
    if unknown:
        name = unknown[0]
        raise DataError(
            f"The detector has no class for: {', '.join(unknown)}.{_suggestion(name, detector_classes)} "
            "Decide for each, with one of\n"
            f'  --config.data.aliases="{name}=CLASS"    count it as one of the detector\'s classes\n'
            f'  --config.data.aliases="{name}={IGNORE}"   count it as neither object nor background\n'
            f'  --config.data.aliases="{name}={DROP}"     count it as background\n'
            "or list the classes to keep in --config.data.classes, or learn them with --config.detector.head=extend."
        )
    rows = (name for row, name in enumerate(detector_classes) if row < known_count or name in targets.values())
    class_map = ClassMap({name: target for name, target in targets.items() if target}, tuple(rows))
    if not class_map.names():
        raise DataError(f"No box is of a class in use. The set's classes are: {', '.join(names) or 'none'}.")
    return class_map


def _lacking(
    names: Sequence[str], detector_classes: Sequence[str], aliases: Sequence[str], presets: Mapping[str, str]
) -> list[str]:
    """The first spelling of each name that neither the detector nor an alias accounts for."""
    aliased = {name_key(alias.rpartition("=")[0]) for alias in aliases}
    matches = match_classes(names, detector_classes, (), presets)
    spellings: dict[str, str] = {}
    for name in names:
        if matches[name] is None and name_key(name) not in aliased and name_key(name):
            spellings.setdefault(name_key(name), name)
    return list(spellings.values())


def name_key(name: str) -> str:
    """What is left of a name without case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def _suggestion(name: str, choices: Iterable[str]) -> str:
    close = difflib.get_close_matches(name.lower(), list(choices), n=1, cutoff=0.75)
    return f" Did you mean {close[0]!r}?" if close else ""
