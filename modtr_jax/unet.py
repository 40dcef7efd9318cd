"""The translator's network: `segmentation_models_pytorch.Unet`, under its layer names."""

import contextlib
from typing import get_args

import flax.linen as nn
import jax.numpy as jnp

from modtr_jax import UsageError
from modtr_jax.config import Encoder
from modtr_jax.detectors import WeightsError
from modtr_jax.detectors.convolution import Features
from modtr_jax.detectors.layers import BatchNorm, Conv, Norms, upsample
from modtr_jax.detectors.structures import Variables
from modtr_jax.detectors.weights.backbones import BACKBONES
from modtr_jax.detectors.weights.conversion import from_torch, variable_shapes
from modtr_jax.detectors.weights.sources import local_file
from modtr_jax.detectors.weights.state_dict import read_state_dict

_PREFIXES = ("encoder_decoder.translator.", "translator.", "")
_DECODER_WIDTHS = (256, 128, 64, 32, 16)
_STRIDE = 32


class DecoderBlock(nn.Module):
    width: int
    norms: Norms

    @nn.compact
    def __call__(self, x: Features, skip: Features | None) -> Features:
        x = upsample(x) if skip is None else jnp.concatenate([upsample(x), skip], axis=-1)
        for name in ("conv1", "conv2"):
            x = Conv(self.width, 3, kernel_init=nn.initializers.he_uniform(), name=f"{name}.0")(x)
            x = nn.relu(BatchNorm(self.norms, name=f"{name}.1")(x))
        return x


class UNet(nn.Module):
    """Maps images of any size to three channels, before any activation."""

    encoder: str
    norms: Norms
    head_init: nn.initializers.Initializer = nn.initializers.xavier_uniform()

    @nn.compact
    def __call__(self, images: Features) -> Features:
        _, height, width, _ = images.shape
        # Spelt as a multiple, so that an export at symbolic sizes can tell that every halving is exact.
        below, right = ((side + _STRIDE - 1) // _STRIDE * _STRIDE - side for side in (height, width))
        padded = jnp.pad(images, ((0, 0), (0, below), (0, right), (0, 0)))
        *skips, x = BACKBONES[self.encoder].network(self.norms, name=encoder_name(self.encoder))(padded)
        for i, block_width in enumerate(_DECODER_WIDTHS):
            x = DecoderBlock(block_width, self.norms, name=f"decoder.blocks.{i}")(x, skips.pop() if skips else None)
        x = Conv(3, 3, use_bias=True, kernel_init=self.head_init, name="segmentation_head.0")(x)
        return x[:, :height, :width]


def read_unet(path: str, encoder: str) -> Variables:
    """A trained U-Net: smp's own state dict, or one inside a checkpoint of the ModTr authors' code."""
    with local_file(path) as file:
        tensors = read_state_dict(file).tensors
    prefix = next((prefix for prefix in _PREFIXES if f"{prefix}segmentation_head.0.bias" in tensors), None)
    if prefix is None:
        raise WeightsError(
            f"{path} holds no U-Net: its first tensor is {next(iter(tensors))}. Give a translator's file."
        )
    tensors = {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}

    def read_as(encoder: str) -> Variables:
        return from_torch(tensors, variable_shapes(UNet(encoder, Norms())), path)

    try:
        return read_as(encoder)
    except WeightsError:
        for other in get_args(Encoder):
            with contextlib.suppress(WeightsError):
                read_as(other)
                raise UsageError(f"{path} has another encoder. Pass --config.translator.encoder={other}.") from None
        raise


def encoder_name(encoder: str) -> str:
    """smp wraps the encoders that it takes from timm."""
    return "encoder.model" if encoder.startswith("mobilenet_v3") else "encoder"
