from dataclasses import replace

import jax
import pytest

from modtr_jax import UsageError
from modtr_jax.bundle import Bundle
from modtr_jax.server.batcher import Batcher
from modtr_jax.server.modalities import Modalities
from tests import sets

FRAMES = [scene.pixels for scene in sets.scenes(4)]


@pytest.fixture
def modalities(tiny_models):
    modalities = Modalities(Bundle.open(tiny_models.adapter).detector(), [(32, 32)], batch_size=None)
    modalities.add_rgb()
    for name in "ab":
        modalities.add(name, tiny_models.adapter)
    return modalities


def test_alike_requests_share_a_batch_oldest_first_and_abandoned_ones_are_skipped(modalities):
    sizes, (a, b) = [], (modalities.by_name[name] for name in "ab")
    batcher = Batcher(sizes.append)
    requests = [
        (a, FRAMES[0]),
        (b, FRAMES[1]),
        (a, FRAMES[1][:32, :32]),
        (a, FRAMES[1]),
        (a, FRAMES[2]),
        (a, FRAMES[3]),
    ]
    results = [batcher.submit(model.predictor, model.read(frame, "frame"), False) for model, frame in requests]
    results[3].cancel()
    batcher.run_one(0)
    assert [each.done() for each in results] == [True, False, False, True, True, False]
    batcher.run_one(0)
    assert ["_detector_variables" in vars(each.predictor) for each in (a, b)] == [False, True]
    for _ in range(3):
        batcher.run_one(0)
    assert sizes == [2, 1, 1, 1]
    del requests[3], results[3]
    for (model, frame), result in zip(requests, results, strict=True):
        assert model.detections(result.result().found, 0) == model(frame, 0)


def test_a_failing_batch_fails_only_its_own_requests(modalities):
    batcher, model = Batcher(lambda size: None), modalities.by_name["a"]
    read = model.read(FRAMES[0], "frame")
    broken = batcher.submit(model.predictor, read._replace(pixels=read.pixels[:5, :5, :2]), False)
    whole = batcher.submit(model.predictor, read, False)
    for _ in range(2):
        batcher.run_one(0)
    assert isinstance(broken.exception(), ValueError)
    assert len(whole.result().found.scores) == 100


def test_modalities_share_the_detectors_memory(modalities):
    def addresses(model):
        arrays = jax.tree.leaves(model.predictor.variables["params"]["detector"])
        return [shard.data.unsafe_buffer_pointer() for array in arrays for shard in array.addressable_shards]

    assert (
        addresses(modalities.by_name["a"]) == addresses(modalities.by_name["b"]) == addresses(modalities.by_name["rgb"])
    )


def test_a_bundle_for_other_weights_is_refused(modalities, tiny_models, tmp_path):
    bundle = Bundle.open(tiny_models.adapter)
    other = replace(bundle, description=replace(bundle.description, detector_hash="0" * 64))
    (tmp_path / "other").write_bytes(other.serialise(bundle.detector(), with_detector=False))
    with pytest.raises(UsageError, match="other weights"):
        modalities.add("other", tmp_path / "other")
