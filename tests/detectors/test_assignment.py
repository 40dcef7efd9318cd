import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from modtr_jax.detectors.assignment import cheapest_pairs

solve = jax.jit(jax.vmap(lambda costs, is_object: cheapest_pairs(costs, is_object, 9.0)))


@given(st.integers(0, 2**31), st.sampled_from([(8, 100), (12, 12), (30, 20)]), st.booleans())
@settings(max_examples=100)
def test_each_image_gets_as_many_pairs_and_as_cheap_as_scipys(seed, shape, has_ties):
    rng = np.random.default_rng(seed)
    # Some queries are cheap for every object, so that they are fought over.
    costs = (rng.uniform(-2, 2, (4, *shape)) + rng.uniform(0, 6, (4, 1, shape[1]))).astype(np.float32)
    costs = costs.round() if has_ties else costs
    is_object = rng.random((4, shape[0])) < np.array([[0], [0.3], [0.8], [1]])
    for pairs, cost, is_real in zip(np.asarray(solve(costs, is_object)), costs, is_object, strict=True):
        expected = cost[is_real][linear_sum_assignment(cost[is_real])]
        assert (pairs.sum(0) <= 1).all() and (pairs.sum(1) <= is_real).all()
        assert pairs.sum() == len(expected)
        assert cost[pairs].sum() == pytest.approx(expected.sum(), abs=1e-4)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_costs_that_are_not_finite_still_give_a_pairing(value):
    pairs = np.asarray(solve(np.full((4, 12, 12), value, np.float32), np.ones((4, 12), bool)))
    assert (pairs.sum(1) == 1).all() and (pairs.sum(2) == 1).all()
