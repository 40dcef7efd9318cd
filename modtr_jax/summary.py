"""Finished runs, grouped by all that they share but the seed."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from modtr_jax import UsageError
from modtr_jax.config import Config, TranslatorConfig
from modtr_jax.runs import TIMING, flat_settings, read_record

# Keys that are columns anyway, or that change no score.
_NOT_A_DIFFERENCE = (
    "seed",
    "data.root",
    "data.cache_gib",
    "detector.name",
    "train.checkpoint_every",
    "train.log_every",
    "report.split",
    "report.method",
    "report.protocols",
    "report.published_ap",
)


@dataclass(frozen=True)
class Result:
    """One run's scores on one set."""

    workdir: Path
    labels: dict[str, str]
    settings: dict[str, str]
    scores: dict[str, float]

    def curve(self, name: str) -> tuple[list[int], list[float]]:
        path = self.workdir / "metrics.jsonl"
        lines = map(json.loads, path.read_bytes().splitlines()) if path.exists() else ()
        points = {line["step"]: line[name] for line in lines if line.get(name) is not None}
        return list(points), list(points.values())


@dataclass(frozen=True)
class Group:
    labels: dict[str, str]
    """The set, split, detector and method, and each key that tells such runs apart."""
    results: list[Result]

    def values(self, score: str) -> list[float]:
        return [result.scores[score] for result in self.results if score in result.scores]


def find_runs(folders: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """The finished and the unfinished runs in the folders, at any depth."""
    for folder in folders:
        if not folder.is_dir():
            raise UsageError(f"There is no folder {folder}.")
    runs = sorted({path.parent.resolve() for folder in folders for path in folder.rglob("config.json")})
    finished = [run for run in runs if (run / "metrics.json").exists()]
    return finished, [run for run in runs if run not in finished]


def summarise(runs: Sequence[Path]) -> list[Group]:
    results = [result for run in runs for result in _results(run)]
    names = _short_names([result.labels["set"] for result in results])
    alike = defaultdict(list)
    for result in results:
        alike[tuple(result.labels.values())].append(result)
    varying = [
        key
        for key in dict.fromkeys(key for result in results for key in result.settings)
        if any(len({result.settings.get(key) for result in others}) > 1 for others in alike.values())
    ]
    groups = defaultdict(list)
    for result in results:
        labels = result.labels | {"set": names[result.labels["set"]]}
        labels |= {key: result.settings.get(key, "") for key in varying}
        groups[tuple(labels.items())].append(result)
    return [Group(dict(labels), members) for labels, members in sorted(groups.items())]


def _results(workdir: Path) -> list[Result]:
    config = read_record(workdir).config
    metrics = json.loads((workdir / "metrics.json").read_bytes())
    shared = {"trained parameters": metrics["parameters"]["trainable"]}
    if (workdir / TIMING).exists():
        shared["minutes"] = json.loads((workdir / TIMING).read_bytes())["minutes"]
    if "rgb" in metrics:
        shared["RGB AP"] = metrics["rgb"]["AP"]
    results, settings = [], _settings(config)
    for root, scores in {config.data.root: metrics, **metrics.get("more_sets", {})}.items():
        labels = {
            "set": root,
            "split": scores["split"],
            "detector": config.detector.name,
            "method": config.report.method,
        }
        results.append(Result(workdir, labels, settings, _headline(scores) | shared))
    return results


def _headline(scores: dict[str, Any]) -> dict[str, float]:
    protocols = {f"AP, {name.replace('_', ' ')}": other["AP"] for name, other in scores["protocols"].items()}
    values = {name: scores[name] for name in ("AP", "AP50", "AP75")} | protocols
    return {name: value for name, value in values.items() if value is not None}


def _settings(config: Config) -> dict[str, str]:
    """A key without effect is blank. A first stage goes by its own settings, since each seed has its own folder."""
    settings = flat_settings(config)
    if config.translator.kind != "unet":
        settings |= {f"translator.{key}": "" for key in vars(TranslatorConfig()) if key != "kind"}
    if not config.tensorfact.is_on:
        settings |= {f"tensorfact.{key}": "" for key in vars(config.tensorfact)}
    if config.data.labels == "set":
        settings |= {f"data.{key}": "" for key in ("sure_score", "unsure_score", "label_size")}
    weights = config.detector.weights
    if weights and Path(weights, "config.json").exists():
        first = read_record(Path(weights)).config
        settings["detector.weights"] = f"{first.report.method} on {first.data.root}"
        settings |= {f"first.{key}": value for key, value in _settings(first).items()}
    return {
        key: ",".join(value) if isinstance(value, list | tuple) else str(value)
        for key, value in settings.items()
        if key not in _NOT_A_DIFFERENCE
    }


def _short_names(roots: Sequence[str]) -> dict[str, str]:
    """Each folder's own name, with as many parents as it takes to tell all apart."""
    for depth in range(1, max(len(Path(root).parts) for root in roots) + 1):
        names = {root: str(Path(*Path(root).parts[-depth:])) for root in roots}
        if len(set(names.values())) == len(names):
            break
    return names
