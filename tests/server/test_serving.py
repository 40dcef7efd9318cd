import base64
import io
import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import modtr_jax
from modtr_jax.cli import main
from tests import sets, tiny
from tests.servers import Server, encoded, status_on

FRAMES = [scene.pixels for scene in sets.SPLITS["test"]]
PLACES = 6


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    return tmp_path_factory.mktemp("watched")


@pytest.fixture(scope="module")
def server(tiny_models, watched):
    modalities = f"ir={tiny_models.translator}", f"few={tiny_models.bundle(tiny_models.adapter)}"
    limits = "--max_requests", PLACES, "--max_megabytes", 1, "--max_megapixels", 1, "--upload_seconds", 3
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_LOG_COMPILES", "1")
        # Two devices, as in this process: the programs are then the same, and come from its cache.
        started = Server(
            "--translator", modalities[0], "--translator", modalities[1], "--watch", watched, *limits, devices=2
        )
    with started:
        yield started
        assert "Traceback" not in started.log


def test_concurrent_requests_get_the_python_calls_detections(server, tiny_models):
    runs = {"ir": tiny_models.translator, "few": tiny_models.adapter}
    requests = [(frame, name) for frame in FRAMES for name in runs]
    with ThreadPoolExecutor(PLACES - 2) as pool:
        answers = list(pool.map(lambda request: server.detections(*request), requests))
    models = {name: modtr_jax.load(run) for name, run in runs.items()}
    assert answers == [models[name](frame, 0) for frame, name in requests]
    assert server.post(FRAMES[0], "few").json()["detections"] == models["few"](FRAMES[0])


def test_any_image_is_answered_as_predict_does_on_its_canvas_without_compiling(server, tiny_models, tmp_path):
    wide, tall = (sets.scenes(1, 0, *size)[0].pixels for size in ((50, 333), (301, 200)))
    compiled = server.log.count("Compiling")
    sources = {
        "few": ("--model", str(tiny_models.adapter)),
        "rgb": ("--detector", "tiny", "--weights", str(tiny_models.weights)),
    }
    for pixels in (np.dstack([wide, wide // 2, wide]), tall.astype(np.uint16) + 7000):
        path = sets.write(tmp_path / "frame.png", pixels)
        for modality, source in sources.items():
            answer = server.post(pixels, modality, threshold=0, translation=True).json()
            main(
                [
                    "predict",
                    str(path),
                    *source,
                    "--canvas",
                    answer["canvas"],
                    "--threshold",
                    "0",
                    "--out",
                    str(tmp_path),
                ]
            )
            predicted = json.loads((tmp_path / "detections.json").read_text())
            assert [{"file": str(path), **each} for each in answer["detections"]] == predicted != []
            view = Image.open(io.BytesIO(base64.b64decode(answer["translation"].partition(",")[2])))
            assert view.width / view.height == pytest.approx(answer["width"] / answer["height"], rel=0.1)
    assert server.log.count("Compiling") == compiled > 5


def test_the_watched_folder_adds_replaces_and_removes_and_rgb_stays_the_same(server, tiny_models, watched):
    def copy(source, name, outcome):
        start = len(server.log)
        shutil.copyfile(source, watched / name)
        server.wait_for(outcome, start)

    rgb, few, ir = (server.detections(FRAMES[0], name) for name in ("rgb", "few", "ir"))
    copy(tiny_models.bundle(tiny_models.adapter), "new.bundle", "Serving new")
    assert server.detections(FRAMES[0], "new") == few
    copy(tiny_models.weights, "new.bundle", "Left out .*new.bundle is not a bundle")
    assert server.detections(FRAMES[0], "new") == few
    copy(tiny_models.bundle(tiny_models.translator), "new.bundle", "Serving new")
    assert server.detections(FRAMES[0], "new") == ir != few
    copy(tiny_models.bundle(tiny_models.adapter), "rgb.bundle", "Left out .*rgb.bundle")
    for path in watched.iterdir():
        path.unlink()
    server.wait_for("Removed new")
    assert server.post(FRAMES[0], "new").status_code == 404
    assert server.detections(FRAMES[0], "rgb") == rgb


@pytest.mark.parametrize(
    ("content", "query", "status", "cause"),
    [
        (b"", {}, 400, "not a JPEG"),
        (encoded(FRAMES[0])[:-300], {}, 400, "frame.png"),
        (encoded(np.zeros((1001, 1000), np.uint8)), {}, 413, "1 megapixels"),
        (bytes(1_000_001), {}, 413, "1 MB"),
        (encoded(FRAMES[0]), {"modality": "uv"}, 404, "ir, few, rgb"),
        (encoded(FRAMES[0]), {"threshold": "nan"}, 422, "threshold"),
    ],
    ids=["empty", "cut", "pixels", "bytes", "modality", "threshold"],
)
def test_a_bad_request_is_told_why(server, content, query, status, cause):
    answer = server.post(content, **{"modality": "few"} | query)
    assert answer.status_code == status
    assert cause in answer.text


def test_a_body_without_a_length_or_an_image_or_our_host_is_refused(server):
    start = b'--b\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n'
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    url = "/detect?modality=few"
    assert server.client.post(url, content=iter([start, bytes(1_000_001)]), headers=headers).status_code == 413
    assert server.client.post(url, content=b"\xff" * 99, headers=headers).status_code == 400
    assert server.client.post(url, content=encoded(FRAMES[0])).status_code == 422
    assert server.client.post(url, data={"image": "text"}).status_code == 422
    assert server.client.get("/modalities", headers={"Host": "example.org"}).status_code == 400


def test_a_full_server_answers_503_and_gets_back_the_places_of_stalled_and_lost_clients(server):
    stalled = [server.begin(encoded(FRAMES[0]), "few", withheld=9)[0] for _ in range(PLACES)]
    server.wait_until(lambda: server.metric("modtr_requests_in_progress") == PLACES, 3)
    refused = server.post(FRAMES[0], "few")
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    assert server.client.get("/health").json() == {"status": "ok"}
    for connection in stalled[1:]:
        connection.close()
    assert status_on(stalled[0]) == 408
    server.begin(encoded(FRAMES[0]), "ir")[0].close()
    server.wait_until(lambda: server.metric("modtr_requests_in_progress") == 0)
    assert server.post(FRAMES[0], "few").status_code == 200
    assert server.metric('modtr_requests_total{status="503"}') == 1
    assert server.metric('modtr_requests_total{status="500"}') == 0


def test_it_describes_itself(server):
    by_name = {each["name"]: each for each in server.client.get("/modalities").json()}
    assert (by_name["ir"]["canvases"], by_name["ir"]["classes"][0]) == (["96x64"], tiny.MARKUP)
    assert "503" in server.client.get("/openapi.json").json()["paths"]["/detect"]["post"]["responses"]
    assert "default-src 'self'" in server.client.get("/").headers["Content-Security-Policy"]


def test_a_token_guards_the_models_and_a_signal_lets_requests_finish(tiny_models, tmp_path, monkeypatch):
    monkeypatch.setenv("MODTR_TOKEN", "secret")
    sets.write(tmp_path / "README.txt", "Bundles go here.")
    shutil.copy(tiny_models.bundle(tiny_models.adapter), tmp_path / "few.bundle")
    with Server("--watch", tmp_path, "--canvas", "96x64", devices=2) as server:
        for authorization in ({}, {"Authorization": "Bearer secre"}, {"Authorization": "Bearer é".encode()}):
            statuses = [
                server.client.get(path, headers=authorization).status_code for path in ("/metrics", "/modalities")
            ]
            assert statuses == [401, 401]
        assert (server.post(FRAMES[0], "few").status_code, server.client.get("/health").status_code) == (401, 200)
        server.client.headers["Authorization"] = "Bearer secret"
        connection, rest = server.begin(encoded(FRAMES[0]), "few", withheld=9)
        server.wait_until(lambda: server.metric("modtr_requests_in_progress") == 1, 30)
        server.process.send_signal(signal.SIGTERM)
        server.wait_until(server.is_closed, 30)
        connection.sendall(rest)
        assert status_on(connection) == 200
        assert server.process.wait(30) == 0
