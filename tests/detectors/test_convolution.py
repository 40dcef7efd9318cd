import jax
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from modtr_jax.detectors import winograd
from modtr_jax.detectors.convolution import convolve
from tests.oracles import nchw, nhwc, relative_error


def assert_like_torch(function, shape, size, stride, features, groups=1):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(shape, np.float32)
    kernel = rng.standard_normal((size, size, shape[-1] // groups, features), np.float32)
    # Contiguous, since with AVX2 and `channels_last`, torch's kernel gradient of a narrow strided layer is erratic.
    torch_x, torch_kernel = nchw(x).contiguous().requires_grad_(), torch.tensor(kernel, requires_grad=True)
    weight = torch_kernel.permute(3, 2, 0, 1).contiguous()
    expected = torch.nn.functional.conv2d(torch_x, weight, None, stride, size // 2, 1, groups)
    cotangent = rng.standard_normal(nhwc(expected).shape, np.float32)
    expected.backward(nchw(cotangent))
    results = jax.jit(function)(x, kernel, cotangent)
    for ours, theirs in zip(results, (nhwc(expected), nhwc(torch_x.grad), torch_kernel.grad), strict=True):
        assert relative_error(ours, theirs) < 2e-5


def with_gradients(stride):
    def function(x, kernel, cotangent):
        y, pullback = jax.vjp(lambda x, kernel: convolve(x, kernel, stride), x, kernel)
        return y, *pullback(cotangent)

    return function


@given(st.integers(1, 13), st.integers(1, 13), st.sampled_from([1, 3, 7]), st.sampled_from([1, 2]))
@settings(max_examples=40)
def test_outputs_and_gradients_equal_torchs(height, width, size, stride):
    assert_like_torch(with_gradients(stride), (2, height, width, 3), size, stride, 5)


@given(st.integers(1, 13), st.integers(1, 13), st.sampled_from([3, 5]), st.sampled_from([1, 2]))
@settings(max_examples=12)
def test_depthwise_outputs_and_gradients_equal_torchs(height, width, size, stride):
    assert_like_torch(with_gradients(stride), (2, height, width, 6), size, stride, 6, groups=6)


@pytest.mark.parametrize("size", [(1, 1), (8, 12), (7, 10)])
def test_winograd_equals_torch_on_whole_and_partial_tiles(size):
    def function(x, kernel, cotangent):
        gradients = winograd.input_gradient(kernel, cotangent), winograd.kernel_gradient(x, cotangent)
        return winograd.convolve(x, kernel), *gradients

    assert_like_torch(function, (2, *size, 6), 3, 1, 4)


def test_a_wide_layer_equals_torch():
    assert_like_torch(with_gradients(1), (2, 37, 50, 128), 3, 1, 160)


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (7, 2)])
def test_a_large_narrow_layer_whose_kernel_gradient_goes_image_by_image_equals_torch(size, stride):
    assert_like_torch(with_gradients(stride), (3, 301, 302, 16), size, stride, 3)


def test_a_frozen_layer_keeps_only_its_kernel_for_the_gradient():
    x, kernel = np.ones((2, 8, 8, 3), np.float32), np.ones((3, 3, 3, 5), np.float32)
    _, pullback = jax.vjp(lambda x: convolve(x, kernel, 1), x)
    assert [each.shape for each in jax.tree.leaves(pullback)] == [kernel.shape]


@pytest.mark.parametrize(("platform", "convolutions"), [("cpu", 0), ("cuda", 3), ("tpu", 3)])
def test_only_the_cpu_gets_a_rewritten_wide_layer(platform, convolutions):
    x, kernel = (jax.ShapeDtypeStruct(shape, np.float32) for shape in ((2, 64, 64, 128), (3, 3, 128, 128)))
    exported = jax.export.export(jax.jit(with_gradients(1)), platforms=[platform])(x, kernel, x)
    assert exported.mlir_module().count("stablehlo.convolution") == convolutions
