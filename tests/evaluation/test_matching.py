import pytest

from kerastrain.errors import InputError
from kerastrain.evaluation.matching import UNKNOWN, match_outputs
from kerastrain.tasks import Classes


def match(names, known, counts=None, skip=False):
    return match_outputs(
        Classes(names), counts or [2] * len(names), Classes(known), skip_unknown=skip
    ).tolist()


def test_order_case_and_accent_form_do_not_matter():
    assert match(["Dog", "cafe\u0301"], ["cat", "caf\u00e9", "dog"]) == [2, 1]


def test_classes_that_differ_only_in_case_stay_apart():
    assert match(["aa", "AA"], ["AA", "aa"]) == [1, 0]
    with pytest.raises(InputError, match="'Aa'"):
        match(["Aa"], ["AA", "aa"])


def test_an_unknown_class_is_named_with_the_fix():
    with pytest.raises(InputError, match=r"2 image.*'dogs'.*Did you mean dog\?.*--unknown_classes=skip"):
        match(["cat", "dogs"], ["cat", "dog"])


def test_an_unknown_class_passes_when_empty_or_skipped():
    assert match(["cat", "fox"], ["cat", "dog"], counts=[2, 0]) == [0, UNKNOWN]
    assert match(["cat", "fox"], ["cat", "dog"], skip=True) == [0, UNKNOWN]


def test_skipping_everything_is_an_error():
    with pytest.raises(InputError, match="'fox'"):
        match(["fox"], ["cat", "dog"], skip=True)
