"""What `/metrics` tells Prometheus."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_IMAGES = (1, 2, 4, 8, 16, 32, 64)


class Metrics:
    def __init__(self) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self.requests = Counter("modtr_requests", "Requests to /detect.", ["status"], registry=own)
        self.in_progress = Gauge("modtr_requests_in_progress", "Uploading, queued or running.", registry=own)
        self.seconds = Histogram(
            "modtr_detect_seconds", "From an upload's end to its answer.", ["modality"], buckets=_SECONDS, registry=own
        )
        self.batch_images = Histogram("modtr_batch_images", "Requests in a batch.", buckets=_IMAGES, registry=own)
