import io

import pytest
from PIL import Image, ImageEnhance

from kerastrain.evaluation.audit_copies import same_photo
from tests.records.making import detailed, encoded

EDITS = {
    "cropped": lambda image: image.crop((30, 10, 110, 80)),
    "cropped at a corner": lambda image: image.crop((0, 0, 70, 60)),
    "mirrored": lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "turned and shrunk": lambda image: image.transpose(Image.Transpose.ROTATE_90).resize((48, 64)),
    "grey and dark": lambda image: ImageEnhance.Brightness(image.convert("L")).enhance(0.6),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_copy_is_known_from_either_side(edit):
    copy = Image.open(io.BytesIO(encoded(EDITS[edit](detailed(0)), "JPEG")))
    assert same_photo(detailed(0), copy)
    assert same_photo(copy, detailed(0))
    assert not same_photo(detailed(1), copy)


def test_one_outline_with_other_detail_is_another_photo():
    outline = Image.radial_gradient("L").resize((128, 96)).convert("RGB")
    assert not same_photo(*(Image.blend(outline, detailed(seed), 0.3) for seed in (0, 1)))


@pytest.mark.parametrize("size", [(1, 1), (2, 900), (80, 80)])
def test_a_blank_picture_matches_nothing(size):
    assert not same_photo(Image.new("L", size, 9), Image.new("RGB", size))
