"""The HTTP interface."""

import asyncio
import base64
import io
import os
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from importlib.resources import files
from typing import Annotated, Any

import numpy as np
from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response, UploadFile
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, Field

from modtr_jax.data import DataError
from modtr_jax.data.canvases import spell_canvas
from modtr_jax.data.images import TooLargeError
from modtr_jax.deployed import Deployed
from modtr_jax.drawing import picture
from modtr_jax.predictor import Input, Prediction
from modtr_jax.server.batcher import Batcher
from modtr_jax.server.gate import Gate
from modtr_jax.server.metrics import Metrics
from modtr_jax.server.modalities import RGB, Modalities
from modtr_jax.server.settings import Settings

_CLIENT_LEFT = 499
_PAGE_POLICY = "default-src 'self'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'none'"
_REFUSALS: dict[int | str, dict[str, Any]] = {
    400: {"description": "The file is not a usable image."},
    401: {"description": "The server has a token, and the request does not."},
    404: {"description": "There is no such modality."},
    408: {"description": "The upload was too slow."},
    413: {"description": "The request has too many bytes, or the image too many pixels."},
    503: {"description": "Too many requests are in progress."},
}


class Detection(BaseModel):
    label: str
    score: float
    bbox: list[float] = Field(description="x, y, width and height, in the image's pixels.")


class Answer(BaseModel):
    detections: list[Detection] = Field(description="By falling score.")
    width: int
    height: int
    canvas: str = Field(description="What the image was letterboxed to, as `modtr predict --canvas` takes it.")
    translation: str | None = Field(None, description="What the detector was shown, as the data URL of a JPEG.")


class Modality(BaseModel):
    name: str
    classes: list[str]
    threshold: float
    canvases: list[str]


def make_app(modalities: Modalities, batcher: Batcher, metrics: Metrics, settings: Settings, token: str) -> FastAPI:
    # Without the documentation pages, which load their scripts from other hosts.
    app = FastAPI(title="modtr-jax", version=version("modtr-jax"), docs_url=None, redoc_url=None)
    app.add_middleware(Gate, settings, token, metrics)
    described_token = [Depends(HTTPBearer(auto_error=False))] if token else []
    # Few, since each may hold a decoded image of the largest size.
    codecs = ThreadPoolExecutor(min(os.cpu_count() or 1, 4))

    @app.post("/detect", responses=_REFUSALS, response_model_exclude_none=True, dependencies=described_token)
    async def detect(
        request: Request,
        image: UploadFile,
        modality: Annotated[str, Query(description=f"`{RGB}` is the bare detector.")],
        threshold: Annotated[float | None, Query(ge=0, le=1, description="Default: the modality's own.")] = None,
        translation: bool = False,
    ) -> Answer:
        """Detect objects in one image."""
        start, loop, known = time.perf_counter(), asyncio.get_running_loop(), modalities.by_name
        if modality not in known:
            raise HTTPException(404, f"There is no modality {modality!r}. Choose from: {', '.join(known)}.")
        model = known[modality]
        read = await loop.run_in_executor(codecs, _read, model, image, settings)
        prediction = await _unless_abandoned(
            request, asyncio.wrap_future(batcher.submit(model.predictor, read, translation))
        )
        answer = Answer(
            detections=[
                Detection(**each) for each in model.detections(prediction.found, model.threshold.unless(threshold))
            ],
            width=read.size[1],
            height=read.size[0],
            canvas=spell_canvas(read.canvas),
            translation=await loop.run_in_executor(codecs, _data_url, prediction) if translation else None,
        )
        metrics.seconds.labels(modality).observe(time.perf_counter() - start)
        return answer

    @app.get("/modalities", dependencies=described_token)
    async def list_modalities() -> list[Modality]:
        return [
            Modality(
                name=name,
                classes=list(model.names.values()),
                threshold=model.threshold.score,
                canvases=[spell_canvas(each) for each in model.predictor.canvases],
            )
            for name, model in modalities.by_name.items()
        ]

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response, dependencies=described_token)
    async def prometheus_metrics() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return _own_file("page.html", "text/html")

    @app.get("/page.js", include_in_schema=False)
    async def script() -> Response:
        return _own_file("page.js", "text/javascript")

    return app


def _read(model: Deployed, image: UploadFile, settings: Settings) -> Input:
    try:
        return model.read(image.file.read(), image.filename or "The image", round(settings.max_megapixels * 10**6))
    except DataError as error:
        raise HTTPException(413 if isinstance(error, TooLargeError) else 400, str(error)) from None


async def _unless_abandoned(request: Request, result: asyncio.Future[Prediction]) -> Prediction:
    """After the body, all that a client can send is its leaving."""
    leaving: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([result, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not result.done():
            raise HTTPException(_CLIENT_LEFT, "The client has left.")
        return result.result()
    finally:
        result.cancel()
        leaving.cancel()


def _data_url(prediction: Prediction) -> str:
    content = io.BytesIO()
    picture(np.asarray(prediction.translation)).save(content, "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"


def _own_file(name: str, media_type: str) -> Response:
    content = files("modtr_jax.server").joinpath(name).read_bytes()
    return Response(content, headers={"Content-Security-Policy": _PAGE_POLICY}, media_type=media_type)
