"""`modtr train`, `eval`, `sweep` and `report`."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import tyro

from modtr_jax import UsageError
from modtr_jax.arguments import parse, parse_known, take_option
from modtr_jax.config import Config, validated
from modtr_jax.config_files import first_stage, load_config, shipped_configs, shipped_methods


@dataclass(frozen=True)
class _Train:
    config: Config
    workdir: str | None = None
    """The run's folder. The same command resumes there. Default: runs/NAME-HASH, by the config."""


@dataclass(frozen=True)
class _Eval:
    config: Config
    split: str | None = None
    """Default: test, or val where there is none."""
    out: str | None = None
    """Where to write metrics.json and detections.json. Default: a new folder in the run, or in runs/."""


@dataclass(frozen=True)
class _Sweep:
    """Train configs × methods × overrides × seeds, and report. Any --config.KEY=VALUE applies to every run."""

    config: tuple[str, ...]
    """Config files, or shipped configs' names."""
    out: Path
    """The sweep's folder. The same command there skips the finished runs and resumes the others."""
    method: tuple[str, ...] = ()
    """Methods to apply to each config."""
    grid: tyro.conf.UseAppendAction[list[str]] = field(default_factory=list)
    """A key and its values, such as train.lr=1e-4,3e-4. Repeat it for more keys."""
    first: str | None = None
    """A config to train first, whose detector the others start from. Set its keys with --grid first.KEY=VALUE."""
    seeds: tuple[str, ...] = ()
    """Default: each config's own."""
    gpus: tuple[str, ...] = ()
    """GPU numbers, each of which takes one run at a time. Default: one run at a time, on all devices."""


def _parse_train(argv: Sequence[str], program: str) -> tuple[_Train, str]:
    """The arguments, and a name for the experiment."""
    source, argv = take_option(argv, "--config", program)
    method, argv = take_option(argv, "--method", program)
    usage = (
        f"{train_command.__doc__}\n\n"
        f"Start from --config FILE, or from a shipped one: {', '.join(shipped_configs())}.\n\n"
        f"--method turns that config into one of: {', '.join(shipped_methods())}."
    )
    default = _Train(load_config(source, method) if source else Config())
    arguments = parse(_Train, argv, program, default=default, description=usage)
    if source is None:
        raise UsageError(f"Pass --config with a file, or with one of: {', '.join(shipped_configs())}.")
    if (stage := first_stage(method or source)) and arguments.config.detector.weights is None:
        raise UsageError(
            f"This method starts from a trained detector. Train with --method {stage} first, "
            "then pass that run as --config.detector.weights=RUN."
        )
    name = "-".join(Path(each).stem for each in (source, method) if each)
    return replace(arguments, config=validated(arguments.config)), name


def train_command(argv: Sequence[str], program: str) -> None:
    """Adapt a detector to a data set."""
    arguments, name = _parse_train(argv, program)

    from modtr_jax.runs import fingerprint
    from modtr_jax.training import train

    train(arguments.config, arguments.workdir or Path("runs", f"{name}-{fingerprint(arguments.config)}"))


def sweep_command(argv: Sequence[str], program: str) -> None:
    """Train a grid of configs, methods, overrides and seeds."""
    arguments, overrides = parse_known(_Sweep, argv, program)
    if arguments.out.parts[:1] == ("gs:",):
        raise UsageError("A sweep's folder cannot be in a bucket. Give a local --out.")

    from modtr_jax import sweep
    from modtr_jax.report import report

    grid = sweep.Grid(arguments.config, arguments.method, arguments.grid, arguments.seeds, overrides, arguments.first)
    jobs = sweep.plan(grid, arguments.out, lambda argv: _parse_train(argv, program)[0].config)
    failed = sweep.run(jobs, arguments.gpus)
    if len(failed) < len(jobs):
        report([job.workdir for job in jobs if job not in failed], arguments.out)
    if failed:
        sys.exit(f"{len(failed)} of {len(jobs)} runs failed. The same command tries them again.")


def report_command(folders: list[Path], /, out: Path | None = None) -> None:
    """Tabulate finished runs as mean ± standard deviation over seeds, and draw their curves.

    Args:
        folders: Runs, or folders that hold runs at any depth.
        out: Where to write report.md, report.csv, report.tex and curves.png. Default: the first folder.
    """
    from modtr_jax.report import report

    report(folders, out or folders[0])


def eval_command(argv: Sequence[str], program: str) -> None:
    """Score a run (--workdir RUN), or a detector as it is (--config FILE [--method NAME])."""
    source, argv = take_option(argv, "--config", program)
    method, argv = take_option(argv, "--method", program)
    workdir, argv = take_option(argv, "--workdir", program)
    base = load_config(source, method) if source else Config()
    if workdir:
        from modtr_jax.devices import prepare_runtime
        from modtr_jax.runs import read_record

        prepare_runtime(across_hosts=True)
        base = read_record(workdir).config
    arguments = parse(_Eval, argv, program, default=_Eval(base), description=eval_command.__doc__)
    if bool(source) == bool(workdir) or (method and workdir):
        raise UsageError("Give either --workdir RUN to score a run, or --config FILE to score a detector as it is.")
    config = validated(arguments.config)

    from modtr_jax.evaluation import evaluate
    from modtr_jax.runs import fingerprint

    name = f"{arguments.split or config.report.split}-{fingerprint(config)}"
    out = f"{workdir}/eval/{name}" if workdir else f"runs/{Path(source or '').stem}-zero-shot-{name}"
    evaluate(config, workdir, split=arguments.split, out=arguments.out or out)
