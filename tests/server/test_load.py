import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests import sets
from tests.servers import Server, encoded

pytestmark = pytest.mark.slow


def mixed_requests(server, modalities, count, seed):
    """How often each status came back; 0 stands for a request that was abandoned."""

    def request(number):
        rng = random.Random(seed * count + number)
        pixels = sets.scenes(1, number, rng.randint(32, 700), rng.randint(32, 700))[0].pixels
        content, modality, kind = (
            encoded(pixels, rng.choice(["PNG", "JPEG", "TIFF"])),
            rng.choice(modalities),
            number % 10,
        )
        if kind < 2:
            server.begin(content, modality, withheld=kind * len(content) // 2)[0].close()
            return 0
        place = rng.randrange(min(len(content), 300))
        spoilt = {2: b"", 3: content[: len(content) // 2], 4: content[:place] + rng.randbytes(8) + content[place + 8 :]}
        spoilt |= {5: bytes(33_000_000) if number % 100 == 5 else too_many_pixels}
        return server.post(spoilt.get(kind, content), modality, translation=kind == 9).status_code

    too_many_pixels = encoded(np.zeros((5001, 5000), np.uint8))
    with ThreadPoolExecutor(8) as pool:
        statuses = Counter(pool.map(request, range(count)))
    server.wait_until(lambda: server.metric("modtr_requests_in_progress") == 0)
    return statuses


def test_a_thousand_mixed_requests_cause_no_500_and_no_growth(tiny_models):
    with Server("--translator", f"ir={tiny_models.translator}", f"few={tiny_models.adapter}") as server:
        mebibytes = []
        for seed, count in enumerate((100, 1000)):  # the first round brings the allocator to its high-water mark
            statuses = mixed_requests(server, ["ir", "few", "rgb"], count, seed)
            mebibytes.append(server.metric("process_resident_memory_bytes") / 2**20)
            assert statuses.keys() == {0, 200, 400, 413}
            assert statuses[200] >= 0.4 * count
        print(f"{statuses}; memory in MiB after each round: {mebibytes}")
        assert server.metric('modtr_requests_total{status="500"}') == 0
        assert "Traceback" not in server.log
        assert mebibytes[1] < mebibytes[0] + 20  # keeping each image would take 130
