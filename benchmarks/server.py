"""The server on the loopback address, beside the Python call: throughput, latency, and memory for each modality.

python -m benchmarks.server BUNDLE FOLDER_OF_FRAMES [--frames 24] [--rounds 3]
"""

import shutil
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tyro

import modtr_jax
from benchmarks.timing import describe_machine
from modtr_jax.data.files import IMAGE_SUFFIXES, walk
from tests.servers import Server

_FURTHER_MODALITIES = 4


def _ask_all(server: Server, requests: list[tuple[bytes, str]], clients: int) -> tuple[float, list[float]]:
    """Requests per second, and each one's seconds."""

    def ask(request: tuple[bytes, str]) -> float:
        start = time.perf_counter()
        server.post(*request).raise_for_status()
        return time.perf_counter() - start

    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        seconds = list(pool.map(ask, requests))
    return len(requests) / (time.perf_counter() - start), seconds


def main(bundle: Path, folder: Path, /, frames: int = 24, rounds: int = 3, clients: int = 4) -> None:
    paths = walk(folder, IMAGE_SUFFIXES)[:frames]
    contents, model = [path.read_bytes() for path in paths], modtr_jax.load(bundle)
    model(paths[:2])
    with (
        tempfile.TemporaryDirectory() as watched,
        Server("--translator", f"0={bundle}", "--watch", watched, program=("-m", "modtr_jax")) as server,
    ):

        def megabytes_after_using(count: int) -> float:
            _ask_all(server, [(contents[0], str(number % count)) for number in range(2 * count + 2)], 1)
            return server.metric("process_resident_memory_bytes") / 10**6

        def add(number: int) -> None:
            shutil.copyfile(bundle, Path(watched, str(number)))
            server.wait_for(f"Serving {number};")

        add(1)
        before = megabytes_after_using(2)
        for number in range(2, 2 + _FURTHER_MODALITIES):
            add(number)
        after = megabytes_after_using(2 + _FURTHER_MODALITIES)

        loads = {
            "1 client": (1, 1),
            f"{clients} clients": (clients, 1),
            f"{clients} clients, 2 modalities": (clients, 2),
        }
        offline, rates, latencies = [], {name: [] for name in loads}, {name: [] for name in loads}
        for _ in range(rounds):
            start = time.perf_counter()
            model(paths)
            offline.append(len(paths) / (time.perf_counter() - start))
            for name, (count, modalities) in loads.items():
                rate, seconds = _ask_all(
                    server, [(each, str(i % modalities)) for i, each in enumerate(contents)], count
                )
                rates[name].append(rate)
                latencies[name] += seconds

    print(f"{describe_machine()}; {rounds} rounds of {len(paths)} frames\n")
    print("| | Images/s | Of offline | p50, s | p99, s |\n|---|---|---|---|---|")
    print(f"| Offline | {statistics.median(offline):.2f} | | | |")
    for name in loads:
        rate, shares = statistics.median(rates[name]), np.divide(rates[name], offline)
        share = f"{rate / statistics.median(offline):.0%} ({shares.min():.0%}–{shares.max():.0%})"
        p50, p99 = np.percentile(latencies[name], (50, 99))
        print(f"| {name} | {rate:.2f} | {share} | {p50:.2f} | {p99:.2f} |")
    each, own = (after - before) / _FURTHER_MODALITIES, bundle.stat().st_size / 10**6
    print(f"\n{before:.0f} MB with two modalities, and {each:.0f} MB for each further bundle of {own:.0f} MB.")


if __name__ == "__main__":
    tyro.cli(main)
