import jax
import numpy as np
import optax
import pytest

from modtr_jax.whitening import whitened


def run(optimizer, params, gradient_of, steps):
    def step(carry, key):
        params, state = carry
        updates, state = optimizer.update(gradient_of(params, key), state, params)
        return (optax.apply_updates(params, updates), state), None

    return jax.lax.scan(step, (params, optimizer.init(params)), jax.random.split(jax.random.key(0), steps))[0]


def test_it_finds_the_strongest_directions_of_both_sides():
    left, right = (np.linalg.qr(np.random.default_rng(n).standard_normal((n, n)))[0] for n in (24, 16))
    scales = np.outer(np.r_[30, 10, np.ones(22)], np.r_[20, np.ones(15)])

    def gradient_of(_, key):
        return (left @ (scales * jax.random.normal(key, scales.shape)) @ right.T).reshape(2, 2, 6, 16)

    _, state = run(whitened(optax.sgd(1.0), 4), np.zeros((2, 2, 6, 16), np.float32), gradient_of, 200)
    [(inputs, outputs)] = state.sides
    assert np.abs(np.diag(left[:, :2].T @ inputs.basis[0])).min() > 0.97
    assert abs(right[:, 0] @ outputs.basis[0, :, 0]) > 0.97
    np.testing.assert_allclose(inputs.basis[0].T @ inputs.basis[0], np.eye(4), atol=1e-3)


def test_a_noisy_layer_whose_inputs_share_a_large_mean_learns_more_than_at_adams_best_rate():
    target = 0.1 * np.random.default_rng(0).standard_normal((64, 32), np.float32)
    target -= target.mean(0)

    def loss(kernel, key, noise=1.0):
        inputs, labels = jax.random.split(key)
        x = 4 + jax.random.normal(inputs, (32, 64))
        return ((x @ (kernel - target) + noise * jax.random.normal(labels, (32, 32))) ** 2).mean()

    def best(wrap):
        def final_loss(rate):
            optimizer = wrap(optax.adam(lambda step: rate * (1 - step / 60)))
            return loss(run(optimizer, np.zeros_like(target), jax.grad(loss), 60)[0], jax.random.key(1), 0)

        return jax.jit(jax.vmap(final_loss))(np.geomspace(1e-3, 0.3, 10)).min()

    assert best(lambda adam: whitened(adam, 4)) < best(lambda adam: adam) / 2


@pytest.mark.parametrize("size", [0, 1e-12, 1, 1e12])
def test_gradients_of_any_size_and_of_rank_one_give_a_step_downhill_and_vectors_are_left_alone(size):
    shapes = {"wide": (3, 50), "twin": (3, 50), "row": (1, 7), "column": (1, 1, 9, 1), "bias": (5,)}
    gradients = {name: np.full(shape, size, np.float32) for name, shape in shapes.items()}
    params, state = run(whitened(optax.sgd(1.0), 16), optax.tree.zeros_like(gradients), lambda *_: gradients, 30)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((params, state)))
    assert all(np.sign(leaf.sum()) == -np.sign(size) for leaf in params.values())
    np.testing.assert_allclose(params["bias"], -30 * size, rtol=1e-5)
