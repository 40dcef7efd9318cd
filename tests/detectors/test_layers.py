import jax
import numpy as np
import pytest
import torch

from modtr_jax.detectors import transform
from modtr_jax.detectors.layers import max_pool
from tests.oracles import nchw, nhwc


@pytest.mark.parametrize("size", [(6, 8), (7, 5), (1, 2)])
def test_max_pool_breaks_ties_as_torch_does(size):
    x = np.random.default_rng(0).integers(-2, 2, (2, *size, 3)).astype(np.float32)
    torch_x = nchw(x).requires_grad_()
    expected = torch.nn.functional.max_pool2d(torch_x, 3, 2, 1)
    weights = np.arange(expected.numel(), dtype=np.float32).reshape(nhwc(expected).shape)
    expected.backward(nchw(weights))
    np.testing.assert_array_equal(jax.jit(max_pool)(x), nhwc(expected))
    np.testing.assert_array_equal(jax.jit(jax.grad(lambda x: (max_pool(x) * weights).sum()))(x), nhwc(torch_x.grad))


@pytest.mark.parametrize("size", [(512, 640), (480, 640), (60, 80), (333, 1000), (1021, 767)])
def test_the_canvas_equals_torchvisions(size):
    from torchvision.models.detection.transform import GeneralizedRCNNTransform

    images = np.random.default_rng(0).random((1, *size, 3), np.float32)
    theirs, _ = GeneralizedRCNNTransform(200, 333, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]).eval()(nchw(images))
    resized = transform.resized(size, 200, 333)
    assert resized == tuple(theirs.image_sizes[0])
    np.testing.assert_allclose(
        transform.to_canvas(images, resized, transform.Convention()), nhwc(theirs.tensors), atol=1e-3
    )
