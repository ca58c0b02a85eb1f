"""A DICOM file's first frame as a viewer shows it. Needs the extra `dicom`."""

import io
from typing import Any

import numpy as np
from PIL import Image

from kerastrain.config.data import FULL_RANGE
from kerastrain.errors import InputError, require_extra
from kerastrain.records import depth, limits
from kerastrain.records.depth import Range, Spread

SUFFIXES = (".dcm", ".dicom")


def require_reader(wanted_by: str) -> None:
    require_extra(wanted_by, "dicom", "pydicom")


def read(
    content: bytes, pixel_range: Range, changes: list[str], *, basic: bool = False
) -> tuple[Image.Image, Spread | None]:
    """Returns the picture, and the spread of its values if it is `pixel_range` that shows them.

    `basic` is for models that were trained on such pixels. It applies the top-level rescale, window and
    tables as they are declared, stretches a file without a window by its own values, and reads no other tag.
    """
    require_reader("a DICOM file")
    import pydicom

    file = pydicom.dcmread(io.BytesIO(content))
    samples, spread = _first_frame(file, changes), None
    padding = np.zeros(samples.shape, bool)
    if not basic:
        _lift_display_tags(file)
        padding = _padding(samples, file)
    if file.PhotometricInterpretation == "PALETTE COLOR":
        colours = pydicom.pixels.apply_color_lut(samples, file)[..., :3]
        shown = colours / (np.iinfo(colours.dtype).max if basic else _palette_white(file))
    elif samples.ndim == 3 and (basic or file.BitsStored <= 8):
        shown = samples / (2**file.BitsStored - 1)
    else:
        values = pydicom.pixels.apply_modality_lut(samples, file)
        if (windowed := _windowed(values, file, basic)) is not None:
            changes.append("DICOM window applied")
            shown = windowed
        elif not basic and samples.dtype == np.uint8 and np.array_equal(values, samples):
            shown = samples / (2**file.BitsStored - 1)
        else:
            seen = values if padding.all() else values[~padding]
            spread = None if basic else depth.spread_of(seen)._replace(is_dicom=True)
            shown = _stretched(values, seen, FULL_RANGE if basic else pixel_range, changes)
    if file.PhotometricInterpretation == "MONOCHROME1" or (
        not basic and file.get("PresentationLUTShape") == "INVERSE"
    ):
        shown = 1 - shown
    shown[padding] = 0
    return Image.fromarray(np.rint(shown.clip(0, 1) * 255).astype(np.uint8)), spread


def _first_frame(file: Any, changes: list[str]) -> np.ndarray:
    import pydicom

    if not {"PixelData", "FloatPixelData", "DoubleFloatPixelData"} & set(file.dir()):
        raise InputError("a DICOM file with no image, such as a report")
    limits.require_size(file.Columns, file.Rows)
    syntax = file.file_meta.TransferSyntaxUID
    try:
        plugins = pydicom.pixels.get_decoder(syntax).available_plugins
    except NotImplementedError:
        raise InputError(f"DICOM packed as {syntax.name}, which we do not read; unpack it") from None
    # Pillow and GDCM offer to read this syntax, but only for 8 bits.
    if syntax == pydicom.uid.JPEGExtended12Bit and file.BitsStored > 8 and "pylibjpeg" not in plugins:
        raise InputError(
            "DICOM packed as 12-bit JPEG; to read it, run: pip install pylibjpeg pylibjpeg-libjpeg"
        )
    if syntax.is_compressed and not plugins:
        raise InputError(f"DICOM packed as {syntax.name}; to read it, run: pip install 'pylibjpeg[all]'")
    if int(file.get("NumberOfFrames") or 1) > 1:
        changes.append("first frame taken")
    return pydicom.pixels.pixel_array(file, index=0)


def _lift_display_tags(file: Any) -> None:
    """Moves an enhanced file's rescale and window to the top level, and completes a rescale given in part."""
    for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        first = (file.get(groups) or [{}])[0]
        for macro in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
            file.update((first.get(macro) or [{}])[0])
    file.RescaleSlope, file.RescaleIntercept = (
        file.get("RescaleSlope") or 1,
        file.get("RescaleIntercept") or 0,
    )


def _padding(samples: np.ndarray, file: Any) -> np.ndarray:
    """Marks the pixels that are no part of the picture, such as the corners around a CT's circle."""
    prefix = {"float32": "Float", "float64": "DoubleFloat"}.get(samples.dtype.name, "")
    given = [file.get(f"{prefix}PixelPadding{tag}") for tag in ("Value", "RangeLimit")]
    # Writers store -2000 as 63536 too.
    ends = np.array([end for end in given if end is not None]).astype(samples.dtype)
    padding = ~np.isfinite(samples)
    return padding | ((samples >= min(ends)) & (samples <= max(ends))) if len(ends) else padding


def _palette_white(file: Any) -> int:
    """Returns the value of white in a palette. Many palettes hold 8 bits in each 16-bit word."""
    from pydicom.pixels import apply_color_lut

    return 255 if apply_color_lut(np.arange(2**file.BitsStored), file)[..., :3].max() <= 255 else 65535


def _windowed(values: np.ndarray, file: Any, basic: bool) -> np.ndarray | None:
    """Brings values to 0..1 by the file's first window or look-up table, if it has one."""
    from pydicom.pixels import apply_voi

    centre, width = file.get("WindowCenter"), file.get("WindowWidth")
    if centre is not None and width is not None and np.ravel(width)[0] > 0:
        # pydicom's own function scales its answer to a range that it does not tell.
        centre, width = float(np.ravel(centre)[0]), float(np.ravel(width)[0])
        if file.get("VOILUTFunction") == "SIGMOID":
            return 0.5 + 0.5 * np.tanh(2 * (values - centre) / width)
        if file.get("VOILUTFunction") != "LINEAR_EXACT":
            centre, width = centre - 0.5, max(width - 1, 1e-6)
        return (values - centre) / width + 0.5
    if not file.get("VOILUTSequence"):
        return None
    table = file.VOILUTSequence[0]
    entries, first, bits = table.LUTDescriptor
    if not basic:
        # Tables declare more bits than they use, and at 8 bits pydicom's index into them overflows.
        table.LUTDescriptor = [entries, first, 16]
        bits = int(apply_voi(first + np.arange(entries or 1 << 16), file).max()).bit_length() or 1
    return apply_voi(values.astype(np.int64), file) / (2**bits - 1)


def _stretched(values: np.ndarray, seen: np.ndarray, pixel_range: Range, changes: list[str]) -> np.ndarray:
    """Brings values to 0..1 by the range or, where none was chosen, by the least and greatest of `seen`."""
    if pixel_range != FULL_RANGE:
        changes.append("rescaled to 8 bits")
        return depth.narrowed(np.nan_to_num(values), pixel_range) / 255
    changes.append("DICOM with no window stretched to its own range")
    least, most = float(seen.min()), float(seen.max())
    return (values.astype(np.float64) - least) / (most - least or 1)
