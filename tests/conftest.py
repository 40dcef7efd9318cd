import functools
import os
from pathlib import Path

import jax
import pytest
from hypothesis import settings

from modtr_jax import detectors
from modtr_jax.detectors.architectures import ARCHITECTURES
from tests import oracles, tiny

# Two CPU devices, even beside an accelerator, so that every run in the tests goes through a real mesh.
jax.config.update("jax_platforms", os.environ.get("JAX_PLATFORMS", "cpu"))
jax.config.update("jax_num_cpu_devices", 2)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_compilation_cache(tmp_path_factory):
    jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.mktemp("xla")))


@pytest.fixture(scope="session")
def real_data():
    if "MODTR_TEST_DATA" not in os.environ:
        pytest.skip("MODTR_TEST_DATA is not set")
    return Path(os.environ["MODTR_TEST_DATA"], "data").resolve()


@pytest.fixture(scope="session")
def official_file(tmp_path_factory):
    """From a detector's name, a seeded checkpoint where torchvision's download would be, for torchvision and for us."""
    with pytest.MonkeyPatch.context() as patch:
        home = tmp_path_factory.mktemp("torch")
        patch.setenv("TORCH_HOME", str(home))
        yield functools.cache(lambda name: oracles.write_seeded(name, home))


@pytest.fixture(scope="session")
def official_retinanet_file(official_file):
    return official_file("retinanet")


@pytest.fixture(scope="session")
def retinanet(official_retinanet_file):
    return detectors.load("retinanet")


@pytest.fixture(scope="session")
def tiny_runs(tmp_path_factory):
    return tiny.Runs(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="module")
def tiny_models(tiny_runs):
    """Runs on the tiny detector, each made when it is first asked for."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(ARCHITECTURES, "tiny", tiny.ARCHITECTURE)
        yield tiny_runs


@pytest.fixture(scope="session")
def detr():
    return detectors.load("detr")
