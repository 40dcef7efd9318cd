"""A server's life: its socket, its threads, and its shutdown."""

import contextlib
import ipaddress
import os
import socket
import threading
from pathlib import Path

import uvicorn
from starlette.middleware.trustedhost import TrustedHostMiddleware

from modtr_jax import UsageError
from modtr_jax.bundle import Bundle
from modtr_jax.config import DetectorConfig
from modtr_jax.data.canvases import parse_canvas
from modtr_jax.detectors.detector import Pretrained
from modtr_jax.devices import prepare_runtime
from modtr_jax.method import load_detector
from modtr_jax.server.app import make_app
from modtr_jax.server.batcher import Batcher
from modtr_jax.server.metrics import Metrics
from modtr_jax.server.modalities import Modalities, Watcher, bundle_files
from modtr_jax.server.settings import TOKEN_VARIABLE, Settings
from modtr_jax.stopping import StopRequest
from modtr_jax.terminal import note

_SECONDS_BETWEEN_LOOKS = 1.0
_SECONDS_TO_NOTICE_A_SIGNAL = 0.1
_SECONDS_TO_FINISH = 120


def serve(settings: Settings) -> None:
    """Until SIGTERM or Ctrl-C, and then until the requests in progress are answered."""
    token, sources = os.environ.get(TOKEN_VARIABLE, "").strip(), _named_sources(settings)
    canvases = [parse_canvas(each) for each in settings.canvas]
    if settings.watch and not Path(settings.watch).is_dir():
        raise UsageError(f"There is no folder {settings.watch} to watch.")
    with _bind(settings, token) as listener:
        prepare_runtime()
        modalities = Modalities(_detector(settings, list(sources.values())), canvases, settings.batch_size)
        for name, source in sources.items():
            modalities.add(name, source)
        modalities.add_rgb()
        watcher = Watcher(Path(settings.watch), modalities) if settings.watch else None
        if watcher:
            watcher.look()
        _answer(listener, modalities, watcher, settings, token)


def _answer(
    listener: socket.socket, modalities: Modalities, watcher: Watcher | None, settings: Settings, token: str
) -> None:
    metrics, has_ended = Metrics(), threading.Event()
    batcher = Batcher(metrics.batch_images.observe)
    app = make_app(modalities, batcher, metrics, settings, token)
    address, port, *_ = listener.getsockname()
    host = f"[{address}]" if listener.family == socket.AF_INET6 else address
    if not token:  # or any web page could have its own name resolve to this address, and read the answers
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=["localhost", host, settings.host])
    server = uvicorn.Server(
        uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_level="warning",
            server_header=False,
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        )
    )

    def keep_watching() -> None:
        while watcher and not has_ended.wait(_SECONDS_BETWEEN_LOOKS):
            watcher.look()

    http = threading.Thread(target=server.run, args=([listener],), daemon=True)
    listener.listen()
    with StopRequest() as stop:
        try:
            http.start()
            threading.Thread(target=keep_watching).start()
            note(f"Listening on http://{host}:{port}")
            # The model runs on the main thread, whose freed memory is kept; see `prepare_runtime`.
            while http.is_alive():
                server.should_exit = bool(stop.signal_number)
                batcher.run_one(_SECONDS_TO_NOTICE_A_SIGNAL)
        finally:
            has_ended.set()
    note("Stopped.")


def _bind(settings: Settings, token: str) -> socket.socket:
    """Before anything is loaded, so that a mistake shows at once. Connections are refused until it listens."""
    try:
        family, kind, _, _, address = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)[0]
        if not token and not ipaddress.ip_address(address[0]).is_loopback:
            raise UsageError(
                f"Other machines could reach {settings.host}, so it needs a token. "
                f"Set the environment variable {TOKEN_VARIABLE} to a long random text."
            )
        # With the protocol spelt out, asyncio turns off Nagle's algorithm, which would hold each answer for 40 ms.
        listener = socket.socket(family, kind, socket.IPPROTO_TCP)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        raise UsageError(
            f"Cannot listen on {settings.host}, port {settings.port}: {error.strerror}. Change --host or --port."
        ) from error
    return listener


def _named_sources(settings: Settings) -> dict[str, str]:
    sources: dict[str, str] = {}
    for each in (each for group in settings.translator for each in group):
        name, _, source = each.partition("=")
        if not name or not source or name in sources:
            raise UsageError(f"--translator has {each!r}. Write NAME=RUN_OR_BUNDLE, with a new name each time.")
        sources[name] = source
    return sources


def _detector(settings: Settings, sources: list[str]) -> Pretrained:
    if settings.detector:
        return load_detector(DetectorConfig(settings.detector, settings.weights))
    if sources:
        return Bundle.open(sources[0]).detector(settings.weights)
    for path in bundle_files(Path(settings.watch)) if settings.watch else ():
        with contextlib.suppress(UsageError):  # the watcher will say what is wrong with it
            return Bundle.open(path).detector(settings.weights)
    raise UsageError("Give --translator NAME=RUN_OR_BUNDLE, --watch with a bundle in the folder, or --detector NAME.")
