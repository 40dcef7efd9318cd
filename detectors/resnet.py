"""ResNet feature extractors, under torchvision's layer names."""

import flax.linen as nn

from modtr_jax.detectors.convolution import Features
from modtr_jax.detectors.layers import BatchNorm, Conv, Norms, max_pool

_BLOCKS_PER_STAGE = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3)}


class ResidualBlock(nn.Module):
    width: int
    stride: int
    bottleneck: bool
    norms: Norms

    @nn.compact
    def __call__(self, x: Features) -> Features:
        if self.bottleneck:
            layers = [(self.width, 1, 1), (self.width, 3, self.stride), (4 * self.width, 1, 1)]
        else:
            layers = [(self.width, 3, self.stride), (self.width, 3, 1)]
        y = x
        for i, (features, size, stride) in enumerate(layers, start=1):
            y = Conv(features, size, stride, name=f"conv{i}")(y if i == 1 else nn.relu(y))
            y = BatchNorm(self.norms, name=f"bn{i}")(y)
        if self.stride > 1 or x.shape[-1] != y.shape[-1]:
            x = Conv(y.shape[-1], 1, self.stride, name="downsample.0")(x)
            x = BatchNorm(self.norms, name="downsample.1")(x)
        return nn.relu(x + y)


class ResNet(nn.Module):
    depth: int
    norms: Norms

    @nn.compact
    def __call__(self, x: Features) -> list[Features]:
        """The feature maps at strides 2, 4, 8, 16 and 32."""
        x = BatchNorm(self.norms, name="bn1")(Conv(64, 7, 2, name="conv1")(x))
        features = [nn.relu(x)]
        x = nn.relu(max_pool(x))  # the same as the other way round, on a quarter of the pixels
        for stage, blocks in enumerate(_BLOCKS_PER_STAGE[self.depth]):
            for block in range(blocks):
                stride = 2 if stage > 0 and block == 0 else 1
                name = f"layer{stage + 1}.{block}"
                x = ResidualBlock(64 << stage, stride, self.depth >= 50, self.norms, name=name)(x)
            features.append(x)
        return features
