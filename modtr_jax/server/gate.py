"""What a request must pass before its body is read: the token, a free place, and the limits on bytes and time."""

import asyncio
import secrets

from fastapi import HTTPException
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from modtr_jax.server.metrics import Metrics
from modtr_jax.server.settings import Settings

_OPEN_PATHS = ("/", "/page.js", "/health", "/openapi.json")


class Gate:
    def __init__(self, app: ASGIApp, settings: Settings, token: str, metrics: Metrics) -> None:
        self._app, self._settings, self._token, self._metrics = app, settings, token, metrics
        self._in_progress = 0
        metrics.in_progress.set_function(lambda: self._in_progress)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def counting_send(message: Message) -> None:
            if message["type"] == "http.response.start" and scope["path"] == "/detect":
                self._metrics.requests.labels(message["status"]).inc()
            await send(message)

        if refusal := self._refusal(scope):
            answer = JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
            await answer(scope, receive, counting_send)
        elif scope["path"] != "/detect":
            await self._app(scope, receive, send)
        else:
            self._in_progress += 1
            try:
                await self._app(scope, self._limited(receive), counting_send)
            finally:
                self._in_progress -= 1

    def _refusal(self, scope: Scope) -> HTTPException | None:
        headers = Headers(scope=scope)
        if self._token and scope["path"] not in _OPEN_PATHS:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(given.encode(), self._token.encode()):
                return HTTPException(401, "Send `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": "Bearer"})
        if scope["path"] == "/detect" and self._in_progress >= self._settings.max_requests:
            return HTTPException(503, f"{self._in_progress} requests are in progress. Try again.", {"Retry-After": "1"})
        return self._excess(int(headers.get("content-length", 0)))

    def _excess(self, length: int) -> HTTPException | None:
        limit = self._settings.max_megabytes
        return HTTPException(413, f"The request is over the limit of {limit:g} MB.") if length > limit * 10**6 else None

    def _limited(self, receive: Receive) -> Receive:
        """A chunked body states no length, and a stalled one would hold its place for ever."""
        seconds = self._settings.upload_seconds
        length, deadline = 0, asyncio.get_running_loop().time() + seconds
        is_uploading = True

        async def limited() -> Message:
            nonlocal length, is_uploading
            try:
                async with asyncio.timeout_at(deadline if is_uploading else None):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, f"The upload took over {seconds:g} s.", {"Connection": "close"}) from None
            length, is_uploading = length + len(message.get("body", b"")), message.get("more_body", False)
            if excess := self._excess(length):
                raise excess
            return message

        return limited
