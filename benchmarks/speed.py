"""Times modtr-jax beside lean PyTorch on this machine's device, and writes the rows into docs/speed.md.

python -m benchmarks.speed [ROW ...] [--rounds N] [--no-write]
"""

import multiprocessing
import os
import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import tyro

from benchmarks.timing import Contender, Timing, describe_machine, race, speed_up
from benchmarks.workloads import WORKLOADS, Workload

_PAGE = Path(__file__).parents[1] / "docs/speed.md"
_LOG = Path(__file__).parents[1] / "runs/speed.log"
_HEADER = (
    "| Row | Model | Frames | Seconds | PyTorch | Faster by | Peak GiB, ours / PyTorch "
    "| First result, s: cold / cached / PyTorch | Share of peak |\n|---|---|---|---|---|---|---|---|---|"
)


def _call(target: str, *arguments: object) -> Any:
    """Imports late, so that neither side's process holds the other's libraries."""
    sys.stdout = sys.stderr = _LOG.open("a", buffering=1)
    module, _, function = target.rpartition(".")
    return getattr(import_module(module), function)(*arguments)


def _apart(target: str, *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_call, target, *arguments).result()


def find_device() -> tuple[str, str]:
    import jax

    return jax.default_backend(), jax.devices()[0].device_kind


def _peak_flops(is_cpu: bool) -> float:
    side = 2048 if is_cpu else 16384
    timing = race({"product": partial(_call, "benchmarks.peer.matrix_product", side)}, rounds=20)["product"]
    return 2 * side**3 / min(timing.seconds)


def _measure(workload: Workload, variants: list[str], rounds: int, peak_flops: float, folder: Path) -> list[str]:
    runs_model = workload.task not in ("convert", "help")
    os.environ |= {"TORCH_HOME": str(folder), "JAX_COMPILATION_CACHE_DIR": str(folder / "setup")}
    _apart("benchmarks.workloads.write_files", workload, folder)
    if workload.task in ("predict", "evaluate"):
        _apart("benchmarks.ours.write_model", workload, folder)

    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder / "xla")
    contenders: dict[str, Contender] = {"ours": partial(_call, "benchmarks.ours.contender", workload, folder)}
    cold = race(contenders, rounds=0)["ours"]
    if workload.task != "help":
        contenders |= {each: partial(_call, "benchmarks.peer.contender", workload, folder, each) for each in variants}
    groups = [contenders] if workload.fits_beside_peer else [dict([each]) for each in contenders.items()]
    timings = {name: timing for group in groups for name, timing in race(group, rounds).items()}
    ours = timings.pop("ours")
    peer = min(timings.values(), key=lambda timing: timing.median, default=None)

    def seconds(timing: Timing) -> str:
        return f"{timing.median / workload.images_per_lap:#.3g}"

    speeds = [seconds(ours), *([seconds(peer), speed_up(ours, peer)] if peer else ["", ""])]
    if not (runs_model and peer):
        return [workload.detector if peer else "", "", *speeds, "", "", ""]
    flops = _apart("benchmarks.peer.count_flops", workload, folder)
    frames = f"{workload.images_per_lap} of {workload.size[0]}×{workload.size[1]}"
    return [
        f"{workload.detector}, {workload.method}",
        frames + f", {workload.boxes} boxes" * (workload.task == "train"),
        *speeds,
        f"{ours.peak_gib:.1f} / {peer.peak_gib:.1f}",
        " / ".join(f"{each.first_seconds:.0f}" for each in (cold, ours, peer)),
        f"{flops * workload.images_per_lap / ours.median / peak_flops:.0%}",
    ]


def with_row(page: str, machine: str, name: str, line: str) -> str:
    """Each machine has a table of its own, under a heading that describes it."""
    heading = f"### {machine}\n\n{_HEADER}\n"
    before, _, rest = (page if heading in page else f"{page}\n{heading}").partition(heading)
    table, after = re.fullmatch(r"((?:\|[^\n]*\n)*)(.*)", rest, re.DOTALL).groups()
    lines = {each.split("`")[1]: each for each in table.splitlines()} | {name: line}
    return before + heading + "".join(f"{lines[each]}\n" for each in WORKLOADS if each in lines) + after


def main(
    rows: tuple[Literal[tuple(WORKLOADS)], ...] = (),
    /,
    rounds: int | None = None,
    write: bool = True,
    peer_keeps_memory: bool = False,
) -> None:
    """Times modtr-jax beside lean PyTorch.

    Args:
        rows: Default: all.
        rounds: How often each side takes its turn. Default: 3, or 11 for the shortest steps.
        write: Put the rows into docs/speed.md.
        peer_keeps_memory: Give PyTorch our allocator settings, on the CPU. These rows get a table of their own.
    """
    _LOG.parent.mkdir(exist_ok=True)
    _LOG.write_text("")
    print(f"Both sides' messages and errors go to {_LOG}.")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    platform, kind = _apart("benchmarks.speed.find_device")
    os.environ["BENCHMARK_DEVICE"], is_cpu = platform, platform == "cpu"
    variants = ["keeping memory" if peer_keeps_memory else "eager"] if is_cpu else ["eager", "compiled"]
    machine = f"{describe_machine() if is_cpu else kind}, jax {version('jax')}, torch {version('torch')}"
    machine += ", which also keeps freed memory" * peer_keeps_memory
    peak_flops = _peak_flops(is_cpu)
    print(f"{machine}. Matrix products peak at {peak_flops / 1e9:.0f} GFLOP/s.\n\n{_HEADER}", flush=True)
    for name in rows or WORKLOADS:
        with tempfile.TemporaryDirectory() as folder:
            cells = _measure(WORKLOADS[name], variants, rounds or WORKLOADS[name].rounds, peak_flops, Path(folder))
        print(line := f"| `{name}` | {' | '.join(cells)} |", flush=True)
        if write:
            _PAGE.write_text(with_row(_PAGE.read_text(encoding="utf-8"), machine, name, line), encoding="utf-8")


if __name__ == "__main__":
    tyro.cli(main)
