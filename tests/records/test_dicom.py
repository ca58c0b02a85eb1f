import sys
from pathlib import Path

import numpy as np
import pydicom
import pytest

import kerastrain
from kerastrain.errors import InputError
from kerastrain.records.images import decode_pixels
from tests.records.making import convert, dicom, picture, pixels, put

SCAN = np.array([[0, 864, 1064, 1263, 3000]], np.uint16)
CT = {"RescaleSlope": 1, "RescaleIntercept": -1024, "WindowCenter": 40, "WindowWidth": 400}


@pytest.mark.parametrize(
    ("tags", "wanted"),
    [
        (CT, [0, 0, 128, 255, 255]),
        (CT | {"WindowCenter": [40, -600], "WindowWidth": [400, 1500]}, [0, 0, 128, 255, 255]),
        (CT | {"PhotometricInterpretation": "MONOCHROME1"}, [255, 255, 127, 0, 0]),
        (CT | {"VOILUTFunction": "SIGMOID"}, [0, 30, 128, 224, 255]),
        (CT | {"PresentationLUTShape": "INVERSE"}, [255, 255, 127, 0, 0]),
        (CT | {"RescaleSlope": None}, [0, 0, 128, 255, 255]),
        (CT | {"PhotometricInterpretation": "MONOCHROME1", "PixelPaddingValue": 0}, [0, 255, 127, 0, 0]),
        ({}, [0, 73, 90, 107, 255]),
    ],
)
def test_dicom_is_shown_through_its_window(tags, wanted):
    assert decode_pixels(dicom(SCAN, **tags)).ravel().tolist() == wanted


def test_dicom_needs_no_extension_and_gives_its_first_frame(tmp_path):
    source = put(
        tmp_path / "in", {"a/IM0001": dicom(np.stack([SCAN, SCAN * 0]), **CT), "DICOMDIR": dicom(SCAN)}
    )
    assert {name: image.ravel().tolist() for name, image in pixels(convert(source)).items()} == {
        "a/IM0001": [0, 0, 128, 255, 255]
    }


def test_the_missing_extra_is_named_even_when_errors_are_skipped(tmp_path, monkeypatch):
    source = put(put(tmp_path / "in", ["a/1.png"]), {"b/1.dcm": dicom(SCAN)})
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(InputError, match=r"b/1.dcm needs pydicom.*kerastrain\[dicom\]"):
        convert(source, on_error="skip")


def items(**tags):
    """A sequence of one item."""
    item = pydicom.Dataset()
    item.update(tags)
    return [item]


def groups(*, intercept=None, centre=None):
    macros = {}
    if intercept is not None:
        macros["PixelValueTransformationSequence"] = items(RescaleSlope=1, RescaleIntercept=intercept)
    if centre is not None:
        macros["FrameVOILUTSequence"] = items(WindowCenter=centre, WindowWidth=80)
    return items(**macros)


BRAIN = np.array([[[0, 1044, 1064, 1084, 4095]]] * 2, np.uint16)  # 20, 40 and 60 HU between air and metal
SHARED, PER_FRAME = "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"


@pytest.mark.parametrize(
    "tags",
    [
        {SHARED: groups(intercept=-1024, centre=40)},
        {PER_FRAME: groups(intercept=-1024, centre=40) + groups(intercept=0, centre=900)},
        {SHARED: groups(intercept=-1024), PER_FRAME: groups(centre=40) + groups(centre=900)},
    ],
)
def test_an_enhanced_file_keeps_its_rescale_and_window_in_functional_groups(tags):
    file = dicom(BRAIN, **tags)
    # The standard's formula: ((x - 39.5) / 79 + 0.5) * 255.
    assert decode_pixels(file).ravel().tolist() == [0, 65, 129, 194, 255]
    assert decode_pixels(file, basic_dicom=True).ravel().tolist() == [0, 65, 66, 68, 255]


def test_files_without_a_window_share_one_range(tmp_path):
    files = {
        "a/soft.dcm": dicom(np.array([[0, 400, 512]], np.uint16), RescaleSlope=1, RescaleIntercept=-1024),
        "a/bone.dcm": dicom(np.array([[-624, -512, -1]], np.int16)),
    }
    data = convert(put(tmp_path / "in", files))
    assert data.manifest.pixel_range == (-1024, -1)
    for name, wanted in {"a/soft.dcm": [0, 100, 128], "a/bone.dcm": [100, 128, 255]}.items():
        assert pixels(data)[name].ravel().tolist() == wanted
        assert decode_pixels(files[name], data.manifest.pixel_range).ravel().tolist() == wanted
        assert np.ptp(decode_pixels(files[name], data.manifest.pixel_range, basic_dicom=True)) == 255


def test_a_source_that_fills_16_bits_has_one_range_too(tmp_path):
    files = {f"a/{top}.dcm": dicom(np.array([[0, 16500, top]], np.uint16)) for top in (20000, 65535)}
    assert [image[0, 1, 0] for image in pixels(convert(put(tmp_path / "in", files))).values()] == [64, 64]


def with_8_bits(samples, **tags):
    return dicom(
        samples.astype(np.uint16), BitsAllocated=8, BitsStored=8, HighBit=7, PixelData=bytes(samples), **tags
    )


def test_8_bits_without_a_window_stay_as_they_are():
    file = with_8_bits(np.array([[10, 20, 30, 40]], np.uint8))
    assert decode_pixels(file, (0, 4095)).ravel().tolist() == [10, 20, 30, 40]


@pytest.mark.parametrize(
    "tags", [{"PixelPaddingValue": -2000}, {"PixelPaddingValue": -3000, "PixelPaddingRangeLimit": -1500}]
)
def test_padding_is_black_and_outside_the_range(tmp_path, tags):
    file = dicom(np.array([[-2000, 0, 100, 255]], np.int16), **tags)
    data = convert(put(tmp_path / "in", {"a/1.dcm": file}))
    assert (
        pixels(data)["a/1.dcm"].ravel().tolist() == decode_pixels(file).ravel().tolist() == [0, 0, 100, 255]
    )
    assert decode_pixels(file, basic_dicom=True).ravel().tolist() == [0, 226, 237, 255]


@pytest.mark.parametrize(("declared", "scale"), [(8, 1), (16, 1), (16, 257), (8, 257)])
def test_a_palette_gives_its_colours_however_its_words_are_filled(declared, scale):
    palette = picture(0, 16, 16).reshape(256, 3)
    tags = {"PhotometricInterpretation": "PALETTE COLOR"}
    for colour, entries in zip(("Red", "Green", "Blue"), palette.T, strict=True):
        tags[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, declared]
        tags[f"{colour}PaletteColorLookupTableData"] = (entries.astype("<u2") * scale).tobytes()
    indices = np.array([[0, 7, 200, 255]], np.uint8)
    np.testing.assert_equal(decode_pixels(with_8_bits(indices, **tags)), palette[indices])


@pytest.mark.parametrize(("declared", "used"), [(8, 8), (12, 12), (16, 12), (16, 16)])
def test_a_look_up_table_spans_the_bits_that_it_uses(declared, used):
    entries = np.linspace(0, 2**used - 1, 1021).round().astype("<u2")
    table = items(LUTDescriptor=[1021, 0, declared], LUTData=entries.tobytes())
    file = dicom(np.array([[0, 400, 1020, 2000]], np.uint16), VOILUTSequence=table)
    assert decode_pixels(file).ravel().tolist() == [0, 100, 255, 255]


def test_12_bit_jpeg_is_read_or_its_decoder_is_named():
    file = Path(pydicom.data.get_testdata_file("JPGExtended.dcm", download=False)).read_bytes()
    if "pylibjpeg" in pydicom.pixels.get_decoder(pydicom.uid.JPEGExtended12Bit).available_plugins:
        assert decode_pixels(file).shape == (1024, 256, 1)
    else:
        with pytest.raises(InputError, match=r"^DICOM packed as 12-bit JPEG.*pylibjpeg-libjpeg"):
            decode_pixels(file)


@pytest.mark.thorough
def test_a_run_and_its_export_show_a_scan_as_training_did(tmp_path):
    images = {f"{'ab'[n % 2]}/{n}.dcm": picture(n, 8, 8, 1) // (1 + n % 2) for n in range(12)}
    images["a/0.dcm"][0, :2, 0] = 0, 255
    files = {name: dicom(image[..., 0].astype(np.int16) - 1000) for name, image in images.items()}
    source = put(tmp_path / "in", files)
    run = kerastrain.train(source, tmp_path / "run", model="fastnet", widths=(4,), steps=2, batch_size=4)
    for model in map(kerastrain.load, (run.run_dir, run.run_dir / "export")):
        scan, plain, stretched = (
            model.predict(image)["probabilities"]
            for image in (source / "b/1.dcm", images["b/1.dcm"], images["b/1.dcm"] * 2)
        )
        np.testing.assert_array_equal(scan, plain)
        assert not np.array_equal(scan, stretched)


@pytest.mark.parametrize("folder", ["fitted", "fitted/export"])
def test_a_released_model_gets_the_pixels_that_it_was_trained_on(folder):
    model = kerastrain.load(Path(__file__).parents[1] / "fixtures/v2_photos" / folder)
    scan, flat, windowed = (
        model.predict(image)["probabilities"]
        for image in (
            dicom(BRAIN, **{SHARED: groups(intercept=-1024, centre=40)}),
            np.array([[0, 65, 66, 68, 255]], np.uint8),
            np.array([[0, 65, 129, 194, 255]], np.uint8),
        )
    )
    np.testing.assert_array_equal(scan, flat)
    assert not np.array_equal(scan, windowed)
