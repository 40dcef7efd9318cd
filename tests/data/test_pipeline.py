import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from modtr_jax.data.augment import Boxes, Sample, compose
from modtr_jax.data.canvases import MAX_TRAINING_CANVASES, letterbox
from modtr_jax.data.classes import map_classes
from modtr_jax.data.config import Augmentation
from modtr_jax.data.pipeline import TrainingBatches, read_ahead
from modtr_jax.data.scaling import FrameReader
from modtr_jax.detectors.coco import COCO_CLASSES
from tests import sets

EVERYTHING = Augmentation(flip=0.5, min_zoom=0.5, max_zoom=2, gain=0.2, noise=0.05, mosaic=0.5)
SIZES = [(64, 96), (60, 80), (97, 61), (120, 90), (33, 200)]


def index_of(folder, scenes):
    return sets.open_set(sets.write_voc(folder, {"train": scenes})).checked("train")


def batches_of(index, aliases=(), **settings):
    settings = {"batch_size": 2, "augment": Augmentation(), "seed": 0} | settings
    return TrainingBatches([index], map_classes([index], COCO_CLASSES, aliases=aliases), FrameReader(), **settings)


def mixed_scenes():
    return [scene for i, size in enumerate(SIZES) for scene in sets.scenes(3, 4 * i, *size)]


def test_an_epoch_shows_each_frame_once_in_a_new_order(tmp_path):
    scenes = sets.SPLITS["train"]
    images = np.concatenate([batch.images for batch in batches_of(index_of(tmp_path, scenes)).between(0, 8)])
    order = [[scene.pixels.tobytes() for scene in scenes].index(image.tobytes()) for image in images]
    assert sorted(order[:8]) == sorted(order[8:]) == list(range(8))
    assert order[:8] != order[8:]


@pytest.mark.parametrize("size", [SIZES[0], SIZES[1]])
def test_a_small_set_is_drawn_as_often_as_a_large_one_and_keeps_its_own_labels(tmp_path, size):
    def all_called(name, scenes):
        return [scene._replace(boxes=[(name, 1, 1, 9, 9)]) for scene in scenes]

    large = index_of(tmp_path / "large", all_called("car", sets.scenes(12)))
    small = index_of(tmp_path / "small", all_called("Person", sets.scenes(2, 20, *size)))
    classes = map_classes([large, small], COCO_CLASSES)
    stream = TrainingBatches([large, small], classes, FrameReader(), batch_size=2, augment=Augmentation(), seed=0)
    batches = list(stream.between(0, 12))
    labels = np.concatenate([batch.labels[:, 0] for batch in batches])
    assert sorted(COCO_CLASSES[label] for label in labels) == ["car"] * 12 + ["person"] * 12
    assert len({image.tobytes() for batch in batches for image in batch.images}) == 14
    assert len({seed for batch in batches for seed in batch.seeds}) == 24


def test_a_host_reads_only_its_share_of_the_same_batch(tmp_path, monkeypatch):
    index, read, opened = index_of(tmp_path, mixed_scenes()), FrameReader.read, []
    wholes = list(batches_of(index, batch_size=4, augment=EVERYTHING).between(0, 5))
    shares = batches_of(index, batch_size=4, augment=EVERYTHING, slots=[1, 3]).between(0, 5)
    np.testing.assert_equal(
        [tuple(share) for share in shares], [tuple(part[1::2] for part in whole) for whole in wholes]
    )
    monkeypatch.setattr(FrameReader, "read", lambda self, frame: opened.append(frame) or read(self, frame))
    list(batches_of(index, batch_size=4, slots=[1]).between(0, 5))
    assert len(opened) == 5


def test_a_batch_depends_only_on_the_seed_and_its_step(tmp_path):
    index = index_of(tmp_path, mixed_scenes())
    whole = list(batches_of(index, augment=EVERYTHING).between(0, 20))
    np.testing.assert_equal(list(batches_of(index, augment=EVERYTHING, cache_bytes=2**30).between(7, 20)), whole[7:])
    other = batches_of(index, augment=EVERYTHING, seed=1).between(0, 20)
    assert not any(np.array_equal(one.images, two.images) for one, two in zip(whole, other, strict=True))


@pytest.mark.parametrize(("cache_bytes", "is_cached"), [(8 * 64 * 96, True), (8 * 64 * 96 - 1, False)])
def test_a_set_is_cached_only_if_it_fits(tmp_path, cache_bytes, is_cached):
    batches = batches_of(index_of(tmp_path, sets.SPLITS["train"]), cache_bytes=cache_bytes)
    list(batches.between(0, 4))
    sets.write_images(
        tmp_path / "JPEGImages", [scene._replace(pixels=0 * scene.pixels) for scene in sets.SPLITS["train"]]
    )
    assert all(batch.images.any() == is_cached for batch in batches.between(4, 8))


def test_mixed_sizes_train_on_few_canvases_with_boxes_on_their_objects(tmp_path):
    batches = list(batches_of(index_of(tmp_path, mixed_scenes())).between(0, 30))
    assert 1 < len({batch.images.shape for batch in batches}) <= MAX_TRAINING_CANVASES
    for batch in batches:
        for image, boxes, is_object in zip(batch.images, batch.boxes, batch.is_object, strict=True):
            assert is_object.sum() == 2
            for x1, y1, x2, y2 in boxes[is_object].round().astype(int):
                assert np.median(image[y1:y2, x1:x2]) > 200


def test_no_box_of_a_crowd_is_cut(tmp_path):
    crowd = [("person", x, y, x + 3, y + 3) for x in range(0, 90, 3) for y in range(0, 60, 3)]
    index = index_of(tmp_path, [sets.SPLITS["train"][0]._replace(boxes=crowd)])
    (batch,) = batches_of(index).between(0, 1)
    assert batch.is_object.sum(1).tolist() == [600, 600]
    (batch,) = batches_of(index, augment=Augmentation(mosaic=1, min_zoom=0.1)).between(0, 1)
    assert batch.is_object.sum(1).min() > 600


def test_dropped_classes_vanish_and_ignored_ones_are_masked(tmp_path):
    scene = sets.SPLITS["train"][0]._replace(boxes=[(name, 1, 2, 30, 40) for name in sets.CLASSES])
    (batch,) = batches_of(index_of(tmp_path, [scene]), ["person=drop", "bicycle=ignore"], batch_size=1).between(0, 1)
    assert (batch.is_ignored[0, :3].tolist(), batch.is_object[0, :3].tolist()) == ([1, 0, 0], [0, 1, 0])
    assert batch.labels[0, 1] == COCO_CLASSES.index("car")


def test_grey_colour_and_deep_frames_share_a_batch(tmp_path):
    grey = sets.SPLITS["train"][0]
    colour = grey._replace(name="colour", pixels=np.dstack([grey.pixels] * 3))
    deep = grey._replace(name="deep", pixels=grey.pixels + np.uint16(7000))
    (batch,) = batches_of(index_of(tmp_path, [grey, colour, deep]), batch_size=3).between(0, 1)
    assert sorted(batch.images.max((1, 2, 3))) == [230 * 257, 230 * 257, 65535]
    assert (batch.images == batch.images[..., :1]).all()


def test_reading_ahead_keeps_the_order_and_stays_near():
    source = iter(range(1000))
    stream = read_ahead(str, source)
    assert [next(stream) for _ in range(5)] == list("01234")
    assert next(source) < 50
    assert list(read_ahead(str, range(100))) == list(map(str, range(100)))


sides = st.tuples(st.integers(1, 5000), st.integers(1, 5000))


@given(sides, st.lists(sides, min_size=1, max_size=4))
def test_a_letterbox_fits_keeps_the_shape_and_leaves_a_declared_size_alone(size, canvases):
    canvas, covered = letterbox(size, canvases)
    scale = min(np.divide(canvas, size))
    assert canvas in canvases
    assert all(0 < part <= side for part, side in zip(covered, canvas, strict=True))
    np.testing.assert_allclose(covered, np.multiply(size, scale), atol=1)
    assert letterbox(size, [*canvases, size]) == (size, size)


@given(st.integers(0, 2**31), st.sampled_from([1, 4]), st.sampled_from([np.uint8, np.uint16]), st.sampled_from([1, 3]))
def test_boxes_follow_their_objects_through_any_augmentation(seed, count, dtype, channels):
    white = np.iinfo(dtype).max
    pixels = np.zeros((60, 80, channels), dtype)
    pixels[6:36, 8:40] = white
    sample = Sample(pixels, Boxes(np.array([[0.1, 0.1, 0.5, 0.6]]), np.array([1]), np.array([False])))
    canvas = np.zeros((90, 100, channels), dtype)
    boxes = compose(canvas, [sample] * count, EVERYTHING, np.random.default_rng(seed))

    inside, near = np.zeros((2, 90, 100), bool)
    for x1, y1, x2, y2 in boxes.corners.round().astype(int):
        inside[y1 + 2 : max(y2 - 2, 0), x1 + 2 : max(x2 - 2, 0)] = True
        near[max(y1 - 1, 0) : y2 + 1, max(x1 - 1, 0) : x2 + 1] = True
    is_bright = canvas[..., 0] > white / 2
    assert is_bright[inside].all()
    assert is_bright[~near].sum() <= 0.01 * count * 80 * 75  # slivers under 1% of a box are dropped
    assert (canvas == canvas[..., :1]).all()


def test_a_mostly_cropped_object_becomes_an_ignored_region():
    sample = Sample(
        np.zeros((40, 40, 1), np.uint8), Boxes(np.array([[0, 0, 1, 1.0]]), np.array([1]), np.array([False]))
    )
    for seed in range(20):
        rng = np.random.default_rng(seed)
        zoom = 4 ** np.random.default_rng(seed).random(2)[1]
        boxes = compose(np.zeros((40, 40, 1), np.uint8), [sample], Augmentation(max_zoom=4), rng)
        assert boxes.is_ignored.tolist() == [round(40 * zoom) ** 2 * 0.3 > 40**2]
