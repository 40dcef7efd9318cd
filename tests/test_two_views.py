import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from modtr_jax.two_views import fuse, registered
from tests.detections import found


def test_two_views_of_an_object_make_one_surer_box_and_the_rest_stay():
    thermal = found([0, 0, 10, 10, 0.6, 1], [1, 0, 10, 10, 0.5, 1], [50, 0, 60, 10, 0.9, 1])
    rgb = found([0, 0, 12, 10, 0.2, 1], [0, 0, 10, 10, 0.3, 2])
    expected = found([50, 0, 60, 10, 0.9, 1], [0, 0, 10.2, 10, 1 - 0.4 * 0.8, 1], [0, 0, 10, 10, 0.3, 2])
    for actual, wanted in zip(fuse(thermal, rgb), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-6)


_VIEWS = st.lists(st.tuples(st.integers(0, 30), st.floats(0.1, 1), st.integers(0, 1)), max_size=6).map(
    lambda each: found(*([x, 0, x + 10, 10, score, row] for x, score, row in each))
)


@given(_VIEWS, _VIEWS)
def test_fusing_loses_no_object_and_lowers_no_score(first, second):
    fused = fuse(first, second)
    assert len(fused.scores) <= len(first.scores) + len(second.scores)
    for view in (first, second):
        for box, score, row in zip(*view, strict=True):
            is_near = (np.abs(fused.boxes[:, 0] - box[0]) < 5) & (fused.rows == row)
            assert fused.scores[is_near].max() >= score - 1e-6


def test_the_twins_boxes_move_by_the_median_offset_of_the_sure_pairs():
    own = [found([10, 10, 30, 54, 0.9, 1], [60, 10, 80, 50, 0.3, 1], [90, 10, 110, 50, 0.3, 1])] * 20
    twins = [found([12, 10, 30, 50, 0.9, 1], [57, 10, 80, 50, 0.9, 1], [87, 10, 110, 50, 0.9, 1])] * 19
    outlier = found([7, 10, 30, 54, 0.9, 1], [0, 0, 5, 5, 0.5, 2])
    np.testing.assert_array_equal(registered(own, [*twins, outlier], 0.8)[-1].boxes, [[5, 10, 30, 58], [-2, 0, 5, 9]])
    np.testing.assert_array_equal(registered(own[:19], twins, 0.8)[0].boxes, twins[0].boxes)


def test_an_offset_turns_no_box_inside_out():
    own, twins = [found([0, 0, 20, 20, 1, 1])] * 20, [found([0, 0, 24, 20, 1, 1], [50, 0, 53, 9, 1, 1])] * 20
    np.testing.assert_array_equal(registered(own, twins, 0.8)[0].boxes, [[0, 0, 20, 20], [50, 0, 53, 9]])
