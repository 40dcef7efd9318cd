"""A detector of two layers that compiles in a moment, and runs on it. `python -m tests.tiny` is `modtr` with it."""

from dataclasses import replace
from functools import cached_property

import flax.linen as nn
import jax
import numpy as np

import modtr_jax
from modtr_jax import detectors
from modtr_jax.cli import main
from modtr_jax.config import Config, DetectorConfig, TensorFactConfig, TrainConfig, TranslatorConfig
from modtr_jax.data.config import DataConfig
from modtr_jax.detectors import detr
from modtr_jax.detectors.architectures import ARCHITECTURES
from modtr_jax.detectors.class_head import ClassHead, ClassLayer
from modtr_jax.detectors.layers import BatchNorm, Conv, Norms
from modtr_jax.detectors.transform import Convention
from modtr_jax.detectors.weights.converted import serialise
from tests import sets

MARKUP = "<img src=x onerror=alert(1)>"
_CENTRES = np.stack(np.meshgrid(*[np.linspace(0.05, 0.95, 10, dtype=np.float32)] * 2), -1).reshape(100, 2)


class Tiny(nn.Module):
    num_classes: int
    norms: Norms

    @nn.compact
    def __call__(self, canvas):
        x = nn.relu(BatchNorm(self.norms, name="norm")(Conv(16, 3, 2, use_bias=True, name="stem")(canvas)))
        x = jax.image.resize(x, (len(x), 10, 10, 16), "bilinear").reshape(len(x), 100, 16)
        centres = _CENTRES + 0.04 * nn.tanh(x[..., :2])
        boxes = jax.numpy.concatenate([centres, 0.1 + 0.3 * nn.sigmoid(x[..., 2:4] - 1)], -1)
        return detr.Queries(nn.Dense(self.num_classes + 1, name="scores")(x), boxes)


ARCHITECTURE = replace(
    ARCHITECTURES["detr"],
    network=Tiny,
    class_head=ClassHead((ClassLayer(("scores",)),), trailing_rows=1),
    marker="stem.bias",
    official_classes=sets.CLASSES,
    convention=Convention(96, 160, multiple=1),
    tensorfact_layers=("*",),
)


class Runs:
    def __init__(self, folder):
        self.folder = folder

    @cached_property
    def root(self):
        """Its persons go by a name that is markup."""
        root = sets.write_coco(self.folder / "set")
        for path in root.glob("annotations/*.json"):
            path.write_text(path.read_text().replace('"person"', f'"{MARKUP}"'))
        return root

    @cached_property
    def weights(self):
        path = self.folder / "tiny.safetensors"
        path.write_bytes(serialise(detectors.load("tiny", "random")))
        return path

    @cached_property
    def translator(self):
        """Untrained, and so far from the identity."""
        return self.train("translator", 0, translator=TranslatorConfig("resnet18", fusion="softmax"))

    @cached_property
    def adapter(self):
        return self.train("adapter", 40, tensorfact=TensorFactConfig(delta_alpha=0.5, rank=2))

    def train(self, name, steps, scaling="auto", weights=None, **groups):
        config = Config(
            data=DataConfig(str(self.root), aliases=(f"{MARKUP}=person",), scaling=scaling),
            detector=DetectorConfig("tiny", weights or str(self.weights), min_size=64, max_size=96),
            train=TrainConfig(steps=steps, batch_size=2, lr=3e-3, validate_every=20),
            **({"translator": TranslatorConfig(kind="none")} | groups),
        )
        modtr_jax.train(config, self.folder / name)
        return self.folder / name

    def bundle(self, run, *options):
        path = self.folder / "-".join([run.name, *options, "bundle"])
        if not path.exists():
            main(["export", str(run), "--format", "bundle", "--out", str(path), *options])
        return path


if __name__ == "__main__":
    ARCHITECTURES["tiny"] = ARCHITECTURE
    main()
