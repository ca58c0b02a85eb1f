import io

import numpy as np
from PIL import Image

from kerastrain.inference.images import read_pixels
from tests.records.making import encoded, photo


def test_a_pil_image_from_a_fax_tiff_gives_the_pixels_of_its_file():
    scan = photo(0).convert("1")
    image = Image.open(io.BytesIO(encoded(scan, "TIFF", compression="group4")))
    for given in (image, image.convert("RGB")):
        np.testing.assert_array_equal(read_pixels(given)[..., 0], np.asarray(scan) * 255)
