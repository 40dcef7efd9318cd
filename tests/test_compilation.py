import logging
import re
from dataclasses import replace
from functools import partial

import jax
import pytest

import modtr_jax
from modtr_jax.config import Config, DetectorConfig, TrainConfig, TranslatorConfig
from modtr_jax.data.config import DataConfig
from tests import sets


def test_box_counts_and_a_short_last_batch_compile_nothing_new(tiny_models, tmp_path, caplog):
    scenes = [scene._replace(boxes=scene.boxes * (1 + 5 * i)) for i, scene in enumerate(sets.scenes(7))]
    config = Config(
        data=DataConfig(str(sets.write_coco(tmp_path / "set", sets.SPLITS | {"train": scenes}))),
        detector=DetectorConfig("tiny", str(tiny_models.weights), min_size=40, max_size=60),
        translator=TranslatorConfig(kind="none"),
        train=TrainConfig(epochs=3, batch_size=4),
    )
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        modtr_jax.train(replace(config, detector=replace(config.detector, trainable=("head",))), tmp_path / "run")
    assert sorted(re.findall(r"Compiling jit\((step|_detect)\)", caplog.text)) == ["_detect", "step"]


def test_a_lone_frame_is_not_padded_to_a_batch_and_warming_covers_both(tiny_models, caplog):
    model = modtr_jax.load(tiny_models.adapter, canvases=["56x40"], batch_size=3)
    frames, devices = [scene.pixels for scene in sets.scenes(7)], jax.local_device_count()
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        alone = model(frames[0], threshold=0)
        batches = partial(re.findall, r"Compiling jit\(_detect\).*ShapedArray\(float32\[(\d+),\d+,\d+,3\]\)")
        assert batches(caplog.text) == [str(devices)]
        model.predictor.warm()
        assert batches(caplog.text) == [str(devices), str(3 * devices)]
        together = model(frames, threshold=0)
        assert len(batches(caplog.text)) == 2
    assert [each["score"] for each in together[0]] == pytest.approx([each["score"] for each in alone], abs=1e-4)
