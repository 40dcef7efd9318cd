"""One bundle through each interface, by turns: the Python call, `predict`, ONNX Runtime, and the server on loopback.

python -m benchmarks.deployment BUNDLE FOLDER_OF_8_BIT_FRAMES [--frames 16] [--rounds 3]
"""

import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import tyro

import modtr_jax
from benchmarks.timing import Timing, describe_machine, speed_up
from modtr_jax.data.canvases import spell_canvas
from modtr_jax.data.files import IMAGE_SUFFIXES, walk
from modtr_jax.data.images import decode, read_header
from modtr_jax.export import export
from modtr_jax.prediction import predict
from tests.servers import Server
from tests.videos import write_video

_FURTHER_MODALITIES = 4


def _offline_jobs(bundle: Path, paths: Sequence[Path], scratch: Path) -> dict[str, Callable[[], object]]:
    model, frames = modtr_jax.load(bundle), [decode(path, read_header(path)) for path in paths]
    video = write_video(scratch / "clip.mp4", [each[..., 0] for each in frames], "libx264", "yuv420p")
    export(str(bundle), str(scratch / "whole.onnx"), "onnx", True, None, None, spell_canvas(frames[0].shape[:2]))
    session = onnxruntime.InferenceSession(scratch / "whole.onnx")
    model(paths[:2])
    return {
        "The Python call": partial(model, paths),
        "`predict`, images": partial(predict, paths, scratch, lambda: model, None, False),
        "`predict`, video": partial(predict, [video], scratch, lambda: model, None, False),
        "ONNX Runtime, whole path": lambda: [session.run(None, {"frames": each[None]}) for each in frames],
    }


def _ask(server: Server, contents: Sequence[bytes], clients: int, modalities: int, latencies: list[float]) -> None:
    def ask(number: int) -> None:
        start = time.perf_counter()
        server.post(contents[number], str(number % modalities)).raise_for_status()
        latencies.append(time.perf_counter() - start)

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(ask, range(len(contents))))


def _megabytes_with(count: int, server: Server, bundle: Path, watched: Path, content: bytes) -> float:
    """Once that many copies of the bundle are modalities, and each has been used."""
    for name in map(str, range(count)):
        if not (watched / name).exists():
            shutil.copyfile(bundle, watched / name)
            server.wait_for(f"Serving {name};")
    _ask(server, [content] * (count + 3), 1, count, [])
    return server.metric("process_resident_memory_bytes") / 10**6


def main(bundle: Path, folder: Path, /, frames: int = 16, rounds: int = 3, clients: int = 4) -> None:
    paths = walk(folder, IMAGE_SUFFIXES)[:frames]
    contents = [path.read_bytes() for path in paths]
    with tempfile.TemporaryDirectory() as scratch:
        jobs, latencies = _offline_jobs(bundle, paths, Path(scratch)), {}
        (watched := Path(scratch, "watched")).mkdir()
        shutil.copyfile(bundle, watched / "0")
        with Server("--watch", watched, program=("-m", "modtr_jax")) as server:
            counts = 2, 2 + _FURTHER_MODALITIES
            before, after = (_megabytes_with(count, server, bundle, watched, contents[0]) for count in counts)
            for count, modalities in ((1, 1), (clients, 1), (clients, 2)):
                name = f"Server, {count} at once" + ", for two modalities by turns" * (modalities > 1)
                jobs[name] = partial(_ask, server, contents, count, modalities, latencies.setdefault(name, []))
            timings = {name: Timing(0, [], 0) for name in jobs}
            for _ in range(rounds):
                for name, job in jobs.items():
                    start = time.perf_counter()
                    job()
                    timings[name].seconds.append(time.perf_counter() - start)

    print(f"{describe_machine()}; {rounds} rounds of {len(paths)} frames\n")
    print("| | Images/s | Against the Python call | p50, s | p99, s |\n|---|---|---|---|---|")
    for name, timing in timings.items():
        waits = [f"{each:.2f}" for each in np.percentile(latencies[name], (50, 99))] if name in latencies else ["", ""]
        ratio, rate = speed_up(timing, timings["The Python call"]), len(paths) / timing.median
        print(f"| {name} | {rate:.2f} | {ratio} | {' | '.join(waits)} |")
    each, own = (after - before) / _FURTHER_MODALITIES, bundle.stat().st_size / 10**6
    print(f"\n{before:.0f} MB with two modalities, and {each:.0f} MB for each further bundle of {own:.0f} MB.")


if __name__ == "__main__":
    tyro.cli(main)
