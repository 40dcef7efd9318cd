import logging
import re
from dataclasses import replace

import jax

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
