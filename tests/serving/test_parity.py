"""What was evaluated is what is served, starting from the original files."""

import numpy as np
import pytest
from PIL import Image

from benchmarks.served_parity import TOLERANCE, measure


def test_files_that_conversion_changes(trained, export, tmp_path):
    random = np.random.default_rng(0)
    sideways = Image.Exif()
    sideways[0x0112] = 8
    kinds = [("RGB", "jpg"), ("L", "jpg"), ("CMYK", "jpg"), ("RGBA", "png"), ("P", "bmp"), ("RGBA", "webp")]
    for side in (20, 90):
        for mode, suffix in kinds:
            pixels = Image.fromarray(random.integers(0, 256, (5, 5, 4), np.uint8)).resize((side, side + 9))
            pixels.convert(mode).save(tmp_path / f"{mode}{side}.{suffix}")
        pixels.convert("RGB").save(tmp_path / f"phone{side}.jpg", exif=sideways)
    gaps = measure(trained, export.path, tmp_path)
    assert len(gaps.exact) == 14
    assert {name: gap for name, gap in gaps.exact.items() if gap > TOLERANCE} == {}


@pytest.mark.shared
@pytest.mark.parametrize(
    ("folder", "least"),
    [
        ("flowers", 600),
        ("formats/exif-orientation", 4),
        ("formats/pngsuite/valid", 161),
        ("formats/ordinary", 18),
    ],
)
def test_real_files(trained, export, shared_data, folder, least):
    gaps = measure(trained, export.path, shared_data / folder)
    assert len(gaps.exact) >= least
    assert {name for name, gap in gaps.exact.items() if gap > TOLERANCE} == set()
    assert {name for name in gaps.refused if ".tif" not in name} <= {"hopper_rle8.bmp"}
    assert max(gaps.recompressed.values(), default=0) < 0.01
