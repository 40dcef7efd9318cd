import json
import os
import re

import numpy as np
import pytest
from PIL import Image

import modtr_jax
from modtr_jax import prediction
from modtr_jax.cli import main
from tests import processes, sets
from tests.videos import read_video, write_video

FRAMES = [scene.pixels for scene in sets.scenes(5)]


def predict(model, folder, *options):
    main(["predict", str(folder), "--model", str(model), "--threshold", "0.3", "--out", str(folder / "out"), *options])


def written(folder, name="detections.json"):
    return json.loads((folder / "out" / name).read_text())


def test_a_video_gives_its_frames_detections_and_keeps_its_times(tiny_models, tmp_path):
    write_video(tmp_path / "clip.mkv", FRAMES, ticks=[0, 1, 2, 7, 8])
    for _ in range(2):  # the second time, its own outputs lie among the inputs
        predict(tiny_models.translator, tmp_path, "--translation")
    by_frame = enumerate(modtr_jax.load(tiny_models.translator)(FRAMES, 0.3))
    expected = [{"file": str(tmp_path / "clip.mkv"), "frame": i, **each} for i, found in by_frame for each in found]
    assert written(tmp_path) == expected != []
    boxes, translation = (read_video(tmp_path / f"out/clip.mkv.{view}.mp4") for view in ("boxes", "translation"))
    assert [time for time, _ in boxes] == [time for time, _ in translation] == pytest.approx([0, 0.1, 0.2, 0.7, 0.8])
    assert np.abs(np.asarray(boxes[0][1], float) - np.asarray(translation[0][1])).mean() > 2


def test_bad_files_are_named_and_lose_nothing_else(tiny_models, tmp_path, capsys):
    good = [sets.write(tmp_path / name, FRAMES[0]) for name in ("a.png", "sub/a.png", os.fsdecode(b"z\xe9.png"))]
    (tmp_path / "b.png").write_bytes(good[0].read_bytes()[:-200])
    (tmp_path / "empty.mp4").touch()
    cut = write_video(tmp_path / "cut.mkv", [each[:63, :95] for each in FRAMES * 6])
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    with pytest.raises(SystemExit, match="2"):
        predict(tiny_models.adapter, tmp_path, "--canvas", "96x64", "--threshold", "0")
    message = capsys.readouterr().err
    assert all(name in message for name in ("3 of the files", "b.png", "empty.mp4", "cut.mkv is truncated"))
    assert len({each["file"] for each in written(tmp_path)}) == 4
    kept = {each["frame"] for each in written(tmp_path) if "frame" in each}
    assert 10 < len(kept) == len(read_video(tmp_path / "out/cut.mkv.boxes.mp4"))
    assert Image.open(tmp_path / "out/sub/a.png.boxes.jpg").size == (96, 64)


def test_an_interruption_keeps_what_was_found_and_the_earlier_results(tiny_models, tmp_path, monkeypatch):
    write_video(tmp_path / "clip.mkv", FRAMES)
    predict(tiny_models.adapter, tmp_path, "--threshold", "0")
    whole, draw, calls = written(tmp_path), prediction.picture, iter(range(99))

    def interrupt_the_third(*arguments):
        if next(calls) == 2:
            raise KeyboardInterrupt
        return draw(*arguments)

    monkeypatch.setattr(prediction, "picture", interrupt_the_third)
    with pytest.raises(SystemExit, match="130"):
        predict(tiny_models.adapter, tmp_path, "--threshold", "0")
    assert written(tmp_path) == whole
    assert written(tmp_path, "detections.partial.json") == [each for each in whole if each["frame"] <= 2]


@pytest.mark.slow
def test_a_video_ten_times_longer_takes_no_more_memory(tiny_models, tmp_path):
    frames = [scene.pixels for scene in sets.scenes(10, height=240, width=320)]
    code = "import runpy; runpy.run_module('tests.tiny', run_name='__main__'); print(open('/proc/self/status').read())"

    def peak_mib(repeats):
        video = write_video(tmp_path / f"{repeats}.mkv", frames * repeats)
        arguments = ["predict", video, "--model", tiny_models.adapter, "--threshold", 0.4, "--out", tmp_path / "out"]
        (output,) = processes.finish(processes.start(arguments, program=("-c", code)))
        return int(re.search(r"VmHWM:\s*(\d+)", output)[1]) / 1024

    short, long = peak_mib(10), peak_mib(100)
    print(f"Peak memory: {short:.0f} MiB for 100 frames, and {long:.0f} for 1,000")
    assert long < short + 20  # holding the further frames would take 400
