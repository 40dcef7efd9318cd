from dataclasses import replace

import numpy as np
import pytest

from modtr_jax.data import DataError
from modtr_jax.data.classes import DROPPED, IGNORED, map_classes
from modtr_jax.data.index import Frame, Index
from modtr_jax.detectors.coco import COCO_CLASSES


def index_of(*names, unused=()):
    frame = Frame(0, None, None, labels=np.arange(len(names)))
    return Index("train", [frame], {name: name for name in (*names, *unused)})


def rows(*names, unused=(), **settings):
    index = index_of(*names, unused=unused)
    return map_classes([index], COCO_CLASSES, **settings).rows(index).tolist()


def test_names_match_whatever_their_case_spacing_or_alias():
    names = "Person", "people", "pedestrian", "bike", "Car ", "traffic_light", "DontCare"
    assert rows(*names) == [1, 1, 1, 2, 3, 10, IGNORED]


def test_a_merge_is_stated():
    classes = map_classes([index_of("Person", "people", "car")], COCO_CLASSES)
    assert classes.describe() == ["Person, people → person (merged)", "car → car"]
    assert classes.names() == {1: "Person", 3: "car"}


def test_an_unknown_class_is_never_dropped_silently():
    with pytest.raises(DataError, match=r"(?s)no class for: deer.*deer=ignore.*data\.classes"):
        rows("car", "deer")
    assert rows("car", unused=["deer"]) == [3, DROPPED]


def test_aliases_map_ignore_and_drop_and_win_over_presets():
    aliases = ["Deer=horse", "van=ignore", "bike=motorcycle", "dog=dog"]
    presets = {"sign": "drop", "dog": "drop", "cat": "drop"}
    result = rows("deer", "van", "bike", "sign", "dog", "cat", aliases=aliases, presets=presets)
    assert result == [19, IGNORED, 4, DROPPED, 18, DROPPED]


def test_only_the_wanted_classes_are_kept_but_ignored_regions_stay():
    assert rows("People", "car", "deer", "DontCare", wanted=["person", "bicycle"]) == [1, DROPPED, DROPPED, IGNORED]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"wanted": ["persn"]}, "the set lacks"),
        ({"wanted": ["bus"]}, "No box"),
        ({"aliases": ["deer=hors"]}, "Did you mean 'horse'"),
        ({"aliases": ["deer"]}, "NAME=TARGET"),
    ],
)
def test_a_mistyped_setting_is_refused(settings, message):
    with pytest.raises(DataError, match=message):
        rows("person", **settings)


def test_a_class_that_only_a_model_names_is_not_taught_as_background_unless_the_user_says_so():
    by_model = replace(index_of("car", "truck", "bus", "bench"), is_model_labelled=True)
    classes = map_classes([index_of("car", "Bus"), by_model], COCO_CLASSES, wanted=["car"], aliases=["bench=drop"])
    assert classes.rows(by_model).tolist() == [3, IGNORED, DROPPED, DROPPED]


def test_classes_to_learn_follow_the_detectors_and_can_be_merged_or_left_out():
    index = index_of("Deer", "person", "deer ", "roe", "boar", "sign", "hare")
    wanted, aliases = ["deer", "person", "hare"], ["roe=deer", "sign=ignore"]
    classes = map_classes([index], COCO_CLASSES, wanted, aliases, learn=True)
    assert classes.detector_classes == (*COCO_CLASSES, "Deer", "hare")
    assert classes.rows(index).tolist() == [91, 1, 91, 91, -1, -2, 92]
