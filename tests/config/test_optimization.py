import pytest

from kerastrain.config.optimization import LossConfig, ScheduleConfig
from kerastrain.config.pipeline import AugmentConfig
from kerastrain.errors import InputError

PIECEWISE = {"schedule": "piecewise"}


@pytest.mark.parametrize(
    ("group", "flags", "message"),
    [
        (ScheduleConfig, {"drop_at_steps": "5"}, "Add --schedule=piecewise"),
        (ScheduleConfig, {**PIECEWISE, "drop_at_steps": "5", "drop_at_epochs": "1"}, "Give one of them"),
        (ScheduleConfig, {**PIECEWISE, "drop_at_epochs": "5,5"}, "--drop_at_epochs must rise"),
        (
            ScheduleConfig,
            {**PIECEWISE, "drop_at_steps": "1,2,3", "drop_factors": "1,1"},
            "2 values for the 3",
        ),
        (ScheduleConfig, {**PIECEWISE, "drop_at_steps": "1", "drop_factors": ""}, "0 values for the 1"),
        (LossConfig, {"class_weights": "balnced"}, "Did you mean balanced"),
        (LossConfig, {"class_weights": "balanced,1"}, "`balanced` alone"),
        (LossConfig, {"class_weights": "1,-1"}, "not '-1'"),
        (LossConfig, {"class_weights": "1,nan"}, "not 'nan'"),
        (LossConfig, {"class_weights": "0,0"}, "all 0"),
        (AugmentConfig, {"erasing_area": "0.5,0.1"}, "backwards"),
    ],
)
def test_bad_settings_are_explained(group, flags, message):
    with pytest.raises(InputError, match=message):
        group.of(flags)


def test_class_weights_survive_being_stored():
    assert LossConfig.of(LossConfig(class_weights=[1, 2.5]).values()).listed_weights == (1, 2.5)


@pytest.mark.parametrize(
    ("flags", "active", "mixes"),
    [
        ({}, False, False),
        *(({name: 1}, True, False) for name in ("color_jitter", "randaugment", "cutout", "erasing")),
        ({"hue_jitter": 0.1}, True, False),
        ({"mixup": 0.2}, False, True),
        ({"cutmix": 1}, False, True),
        ({"cutmix": 1, "mix_probability": 0}, False, False),
    ],
)
def test_augmentation_knows_whether_it_does_anything(flags, active, mixes):
    config = AugmentConfig(**flags)
    assert (config.active, config.mixes) == (active, mixes)
