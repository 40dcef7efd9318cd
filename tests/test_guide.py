"""The commands of docs/deployment.md's guide, as they are written there, with the real DETR."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import pytest

from tests import cats
from tests.servers import Server

GUIDE = (Path(__file__).parents[1] / "docs/deployment.md").read_text().split("\n## ")[1]


@pytest.mark.slow
def test_the_guide_leads_from_a_folder_to_a_running_server(tmp_path, monkeypatch):
    prepare, serve, ask = re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", jax.config.jax_compilation_cache_dir)
    shutil.copy(next(cats.write_set(tmp_path / "my_set", "cat").glob("JPEGImages/test1.*")), "frame.png")
    subprocess.run(["sh", "-ec", prepare], check=True)
    assert Path("found/frame.png.boxes.jpg").exists()

    assert serve.split()[:2] == ["modtr", "serve"]
    with Server(*serve.replace("8000", "0").split()[2:], program=("-m", "modtr_jax")) as server:
        answer = json.loads(subprocess.check_output(ask.replace("8000", str(server.port)), shell=True))
    predicted = json.loads(Path("found/detections.json").read_text())
    assert [{"file": "frame.png", **each} for each in answer["detections"]] == predicted
    assert "cat" in [each["label"] for each in predicted]
