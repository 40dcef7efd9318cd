"""The translator's network: `segmentation_models_pytorch.Unet`, under its layer names."""

import contextlib
from typing import get_args

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

from modtr_jax import UsageError
from modtr_jax.config import Encoder
from modtr_jax.detectors import WeightsError
from modtr_jax.detectors.convolution import Features, convolve
from modtr_jax.detectors.layers import BatchNorm, Conv, Norms, upsample
from modtr_jax.detectors.structures import Variables
from modtr_jax.detectors.weights.backbones import BACKBONES
from modtr_jax.detectors.weights.conversion import from_torch, variable_shapes
from modtr_jax.detectors.weights.sources import local_file
from modtr_jax.detectors.weights.state_dict import read_state_dict

_PREFIXES = ("encoder_decoder.translator.", "translator.", "")
_DECODER_WIDTHS = (256, 128, 64, 32, 16)
_NARROW = 32
_STRIDE = 32
_DECODER_INIT = nn.initializers.he_uniform()
# For an even and an odd pixel, which taps fall on each of the three neighbours at the low resolution.
_TAPS_BY_PARITY = np.array([[[1, 0, 0], [0, 1, 1], [0, 0, 0]], [[0, 0, 0], [1, 1, 0], [0, 0, 1]]], np.float32)


class UpsamplingConv(nn.Module):
    """A 3×3 convolution of `x` at twice its size, concatenated with `skip`.

    The narrow layers at high resolution are bound by memory, so they build neither. Each of the four pixels that a
    pixel of `x` becomes sees its 3×3 neighbours through sums of the taps. That is one convolution at the low
    resolution, with four times the channels.
    """

    width: int

    @nn.compact
    def __call__(self, x: Features, skip: Features | None) -> Features:
        (n, height, width, channels), skips = x.shape, [] if skip is None else [skip]
        shape = 3, 3, channels + sum(each.shape[-1] for each in skips), self.width
        kernel = jnp.asarray(self.param("kernel", _DECODER_INIT, shape))
        if self.width > _NARROW:
            return convolve(jnp.concatenate([upsample(x), *skips], -1), kernel.astype(x.dtype), 1)
        taps = _TAPS_BY_PARITY
        merged = jnp.einsum("ari,bcj,ijxy->rcxaby", taps, taps, kernel[:, :, :channels], precision="highest")
        y = convolve(x, merged.reshape(3, 3, channels, -1).astype(x.dtype), 1)
        y = y.reshape(n, height, width, 2, 2, -1).swapaxes(2, 3).reshape(n, 2 * height, 2 * width, -1)
        return y if skip is None else y + convolve(skip, kernel[:, :, channels:].astype(x.dtype), 1)


class DecoderBlock(nn.Module):
    width: int
    norms: Norms

    @nn.compact
    def __call__(self, x: Features, skip: Features | None) -> Features:
        x = nn.relu(BatchNorm(self.norms, name="conv1.1")(UpsamplingConv(self.width, name="conv1.0")(x, skip)))
        x = Conv(self.width, 3, kernel_init=_DECODER_INIT, name="conv2.0")(x)
        return nn.relu(BatchNorm(self.norms, name="conv2.1")(x))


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
