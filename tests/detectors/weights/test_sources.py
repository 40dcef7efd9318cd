import hashlib
import os
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from modtr_jax.detectors import WeightsError
from modtr_jax.detectors.weights.sources import TorchvisionFile

CONTENT = b"weights" * 100
NAME = f"model-{hashlib.sha256(CONTENT).hexdigest()[:8]}.pth"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """The address of a local server for the files in `tmp_path`."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as http:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{http.server_port}/"
        http.shutdown()


def test_a_download_is_kept_where_torch_looks(server, tmp_path):
    (tmp_path / NAME).write_bytes(CONTENT)
    source = TorchvisionFile(NAME, server)
    assert source.fetch() == tmp_path / "torch/hub/checkpoints" / NAME
    (tmp_path / NAME).rename(tmp_path / "renamed.pth")
    assert source.fetch().read_bytes() == CONTENT
    assert source.is_same_as(tmp_path / "renamed.pth")


@pytest.mark.parametrize(("served", "cause"), [(None, "404"), (b"<html>", "checksum")])
def test_a_failed_download_names_the_remedy_and_leaves_nothing(server, tmp_path, served, cause):
    if served:
        (tmp_path / NAME).write_bytes(served)
    with pytest.raises(WeightsError, match=rf"{cause}.*\n.*put it at .*{NAME}"):
        TorchvisionFile(NAME, server).fetch()
    assert not list((tmp_path / "torch/hub/checkpoints").iterdir())


def test_a_failed_hub_download_ends_the_command_with_the_remedy(server, tmp_path):
    command = [sys.executable, "-c", "from modtr_jax.cli import main; main()", "convert", "detr", "--out", "x"]
    hub = str(tmp_path / "hub")
    environment = os.environ | {"HF_ENDPOINT": server.rstrip("/"), "HF_HOME": hub, "HF_HUB_CACHE": hub}
    result = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2
    assert "hf download facebook/detr-resnet-50" in result.stderr
    assert "Traceback" not in result.stderr
