import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from modtr_jax.average_precision import Outcomes
from modtr_jax.threshold import Threshold, best_threshold


@given(st.lists(st.tuples(st.integers(0, 10), st.booleans()), max_size=20), st.integers(0, 5))
def test_no_threshold_has_a_higher_f1(detections, missed):
    scores, is_hit = np.array([tenths / 10 for tenths, _ in detections]), np.array([hit for _, hit in detections], bool)
    objects = int(is_hit.sum()) + missed
    chosen = best_threshold(
        [Outcomes(scores[:3], is_hit[:3], missed), Outcomes(scores[3:], is_hit[3:], objects - missed)]
    )
    if not is_hit.any():
        assert chosen == Threshold()
        return

    def f1(lowest):
        return 2 * is_hit[scores >= lowest].sum() / ((scores >= lowest).sum() + objects)

    reported = is_hit[scores >= chosen.score]
    assert f1(chosen.score) == pytest.approx(max(map(f1, scores)))
    assert (chosen.precision, chosen.recall) == pytest.approx((reported.mean(), reported.sum() / objects))
