import base64
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests import sets, tiny
from tests.servers import Server, encoded

pytestmark = pytest.mark.slow

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
DROP = """([name, content]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([Uint8Array.from(atob(content), (c) => c.charCodeAt(0))], name));
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page()


def test_a_dropped_image_shows_both_results_and_names_stay_text(tiny_models, page, tmp_path, monkeypatch):
    def drop(name, content):
        page.evaluate(DROP, [name, base64.b64encode(content).decode()])

    monkeypatch.setenv("MODTR_TOKEN", "secret")
    expect.set_options(timeout=60_000)
    frame, errors = sets.SPLITS["test"][0].pixels, []
    page.on("pageerror", errors.append)
    with Server(
        "--translator", f"<b>few</b>={tiny_models.bundle(tiny_models.adapter, '--threshold', '0.02')}"
    ) as server:
        page.goto(str(server.client.base_url))
        page.get_by_label("Token").fill("secret")
        page.keyboard.press("Enter")
        expect(page.locator("#modality")).to_have_value("<b>few</b>")
        drop(f"{tiny.MARKUP}.tiff", encoded(frame, "TIFF"))
        expect(page.get_by_role("status")).to_have_text(f"{tiny.MARKUP}.tiff, 96 × 64")
        page.screenshot(path=tmp_path / "page.png")

        server.client.headers["Authorization"] = "Bearer secret"
        found = {name: server.post(frame, name).json()["detections"] for name in ("rgb", "<b>few</b>")}
        expect(page.locator("#bare .box")).to_have_count(len(found["rgb"]))
        expect(page.locator("#adapted .box")).to_have_count(len(found["<b>few</b>"]))
        expect(page.locator("#adapted p")).to_contain_text(tiny.MARKUP)
        assert (page.locator("img").count(), page.locator("b").count()) == (2, 0)
        picture, box = (page.locator(f"#adapted {each}").last.bounding_box() for each in ("img", ".box"))
        drawn = [box["x"] - picture["x"], box["y"] - picture["y"], box["width"], box["height"]]
        assert [side * 96 / picture["width"] for side in drawn] == pytest.approx(
            found["<b>few</b>"][0]["bbox"], abs=0.5
        )

        drop("notes.txt", b"text")
        expect(page.get_by_role("status")).to_contain_text("notes.txt is truncated, or is not a JPEG")
        expect(page.locator("#results")).to_be_hidden()
    assert errors == []
