"""`modtr serve` in a process of its own on the loopback address, and clients that misbehave."""

import io
import re
import socket
import threading
import time

import httpx
from PIL import Image

from tests import processes

_BOUNDARY = "boundary"


class Server:
    def __init__(self, *arguments, program=("-m", "tests.tiny"), devices=1):
        (self.process,) = processes.start(["serve", "--port", 0, *arguments], devices, program=program)
        self.lines = []
        self._reader = threading.Thread(target=lambda: self.lines.extend(self.process.stdout), daemon=True)
        self._reader.start()
        self.port = int(self.wait_for(r"Listening on http://127.0.0.1:(\d+)")[1])
        self.client = httpx.Client(base_url=f"http://127.0.0.1:{self.port}", timeout=120, trust_env=False)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.client.close()
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return "".join(self.lines)

    def wait_for(self, pattern, start=0):
        self.wait_until(lambda: re.search(pattern, self.log[start:]))
        return re.search(pattern, self.log[start:])

    def wait_until(self, condition, seconds=400):
        deadline = time.monotonic() + seconds
        while not condition():
            assert self._reader.is_alive() or condition(), self.log
            assert time.monotonic() < deadline, self.log
            time.sleep(0.02)

    def is_closed(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) != 0

    def post(self, image, modality, name="frame.png", **query):
        content = image if isinstance(image, bytes) else encoded(image)
        return self.client.post("/detect", params={"modality": modality, **query}, files={"image": (name, content)})

    def detections(self, image, modality):
        return self.post(image, modality, threshold=0).raise_for_status().json()["detections"]

    def metric(self, name):
        found = re.search(rf"^{re.escape(name)} (\S+)$", self.client.get("/metrics").text, re.MULTILINE)
        return float(found[1]) if found else 0

    def begin(self, content, modality, withheld=0):
        """A connection that has sent a request but for its last bytes, and those bytes."""
        part = f'--{_BOUNDARY}\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n'
        body = part.encode() + content + f"\r\n--{_BOUNDARY}--\r\n".encode()
        head = (
            f"POST /detect?modality={modality} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
            f"Authorization: {self.client.headers.get('Authorization')}\r\n"
            f"Content-Type: multipart/form-data; boundary={_BOUNDARY}\r\n\r\n"
        )
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        connection.sendall(head.encode() + body[: len(body) - withheld])
        return connection, body[len(body) - withheld :]


def status_on(connection):
    with connection:
        return int(connection.recv(4096).split()[1])


def encoded(pixels, kind="PNG"):
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, kind)
    return content.getvalue()
