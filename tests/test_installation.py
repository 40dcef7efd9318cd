"""The package as users get it: built, installed outside the checkout, and run without torch."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests import sets

CHECKOUT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, which is where symlinked folders get lost."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, CHECKOUT], check=True)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_module_under_one_import_name(wheel):
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if name.startswith("modtr_jax/")}
    expected = {f"modtr_jax/{path.name}" for path in CHECKOUT.glob("modtr_jax/*.*")}
    for folder in ("commands", "onnx_export", "server"):
        expected |= {str(path.relative_to(CHECKOUT)) for path in CHECKOUT.glob(f"modtr_jax/{folder}/*.*")}
    for folder in ("configs", "data", "detectors"):
        expected |= {f"modtr_jax/{path.relative_to(CHECKOUT)}" for path in CHECKOUT.glob(f"{folder}/**/*.py")}
    assert packed == expected


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_prepares_and_trains_without_torch(request, tmp_path, official_retinanet_file, source):
    def run(program, *arguments, check=True):
        return subprocess.run([tmp_path / "venv/bin" / program, *arguments], cwd=tmp_path, check=check)

    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    run("pip", "install", request.getfixturevalue("wheel") if source == "wheel" else f"git+{CHECKOUT.as_uri()}")
    assert run("python", "-c", "import torch", check=False).returncode == 1
    sets.write_flir_aligned(tmp_path / "flir", sets.scenes(10), sets.scenes(3, 10))
    run("modtr", "prepare", "flir", "--out", "shards")
    small = ["data.root=shards", "detector.min_size=64", "train.steps=1", "train.batch_size=1"]
    run("modtr", "train", "--config", "flir_retinanet", "--workdir", "run", *(f"--config.{each}" for each in small))
    assert json.loads((tmp_path / "run/metrics.json").read_text())["images"] == 3
