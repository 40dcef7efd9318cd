"""Times contenders alternately, each in a process of its own, so that a machine's moods hit all alike."""

import contextlib
import multiprocessing
import os
import platform
import re
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType

Contender = Callable[[], Callable[[], object]]
"""Sets itself up, and returns the job to time. A job with a loop of its own calls `end_lap` from there."""

_to_referee: Connection


@dataclass(frozen=True)
class Timing:
    first_seconds: float
    """From the start of the process to the end of the first lap, which includes any compilation."""
    seconds: list[float]
    peak_gib: float
    """Of the GPU's memory if one was used, and otherwise of the host's."""

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def race(contenders: dict[str, Contender], rounds: int) -> dict[str, Timing]:
    context = multiprocessing.get_context("spawn")
    pipes, firsts = {}, {}

    def wait_for(name: str) -> float:
        start = time.perf_counter()
        pipes[name].recv()
        return time.perf_counter() - start

    def lap(name: str) -> float:
        pipes[name].send(True)
        return wait_for(name)

    def finish(name: str) -> float:
        pipes[name].send(False)
        peak = pipes[name].recv()
        with contextlib.suppress(EOFError):
            pipes[name].recv()  # until its memory is free again
        return peak

    for name, contender in contenders.items():
        pipes[name], theirs = context.Pipe()
        context.Process(target=_serve, args=(contender, theirs)).start()
        theirs.close()
        firsts[name] = wait_for(name)
    laps = [{name: lap(name) for name in contenders} for _ in range(rounds)]
    return {name: Timing(firsts[name], [each[name] for each in laps], finish(name)) for name in contenders}


def end_lap() -> None:
    """Returns when it is this contender's turn again. After the last round, the process ends here."""
    _to_referee.send(None)
    if not _to_referee.recv():
        _to_referee.send(_peak_bytes() / 2**30)
        sys.exit()


def speed_up(ours: Timing, theirs: Timing) -> str:
    """The ratio of medians, with the range of the ratios within a round."""
    ratios = [their / our for our, their in zip(ours.seconds, theirs.seconds, strict=True)]
    return f"{theirs.median / ours.median:.2f}× ({min(ratios):.2f}–{max(ratios):.2f})"


def describe_machine() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    return f"{len(os.sched_getaffinity(0))} cores, {models[0]}, Python {platform.python_version()}"


def _serve(contender: Contender, pipe: Connection) -> None:
    global _to_referee
    _to_referee = pipe
    job = contender()
    job()
    if torch := _torch_on_gpu():
        torch.cuda.reset_peak_memory_stats()  # cuDNN's search for algorithms takes far more than a later step
    while True:
        end_lap()
        job()


def _torch_on_gpu() -> ModuleType | None:
    torch = sys.modules.get("torch")
    return torch if torch and torch.cuda.is_initialized() else None


def _peak_bytes() -> int:
    if torch := _torch_on_gpu():
        return torch.cuda.max_memory_allocated()
    if (jax := sys.modules.get("jax")) and jax.default_backend() != "cpu":
        return jax.local_devices()[0].memory_stats()["peak_bytes_in_use"]
    # Not `ru_maxrss`, which a process inherits from its parent.
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
