"""A DICOM file's first frame as a viewer shows it. Needs the extra `dicom`."""

import io
from typing import Any

import numpy as np
from PIL import Image

from kerastrain.config.extras import require_extra
from kerastrain.errors import InputError
from kerastrain.records import limits

SUFFIXES = (".dcm", ".dicom")


def require_reader(wanted_by: str) -> None:
    require_extra(wanted_by, "dicom", "pydicom")


def read(content: bytes, changes: list[str]) -> Image.Image:
    require_reader("a DICOM file")
    import pydicom

    file = pydicom.dcmread(io.BytesIO(content))
    if not {"PixelData", "FloatPixelData", "DoubleFloatPixelData"} & set(file.dir()):
        raise InputError("a DICOM file with no image, such as a report")
    limits.require_size(file.Columns, file.Rows)
    syntax = file.file_meta.TransferSyntaxUID
    try:
        readable = pydicom.pixels.get_decoder(syntax).is_available
    except NotImplementedError:
        readable = False
    if not readable:
        raise InputError(f"DICOM packed as {syntax.name}; unpack it, or try: pip install python-gdcm")
    if int(file.get("NumberOfFrames") or 1) > 1:
        changes.append("first frame taken")
    samples = pydicom.pixels.pixel_array(file, index=0)
    if file.PhotometricInterpretation == "PALETTE COLOR":
        samples = pydicom.pixels.apply_color_lut(samples, file)[..., :3]
        shown = samples / np.iinfo(samples.dtype).max
    elif samples.ndim == 3:
        shown = samples / (2**file.BitsStored - 1)
    else:
        shown = _windowed(pydicom.pixels.apply_modality_lut(samples, file), file, changes)
    if file.PhotometricInterpretation == "MONOCHROME1":
        shown = 1 - shown
    return Image.fromarray(np.rint(shown.clip(0, 1) * 255).astype(np.uint8))


def _windowed(values: np.ndarray, file: Any, changes: list[str]) -> np.ndarray:
    """Brings values to 0..1 by the file's first window or look-up table, or else by their own range."""
    from pydicom.pixels import apply_voi

    centre, width = file.get("WindowCenter"), file.get("WindowWidth")
    if centre is not None and width is not None and np.ravel(width)[0] > 0:
        changes.append("DICOM window applied")
        # pydicom's own function scales its answer to a range that it does not tell.
        centre, width = float(np.ravel(centre)[0]), float(np.ravel(width)[0])
        if file.get("VOILUTFunction") == "SIGMOID":
            return 0.5 + 0.5 * np.tanh(2 * (values - centre) / width)
        if file.get("VOILUTFunction") != "LINEAR_EXACT":
            centre, width = centre - 0.5, max(width - 1, 1e-6)
        return (values - centre) / width + 0.5
    if file.get("VOILUTSequence"):
        changes.append("DICOM window applied")
        return apply_voi(values.astype(np.int64), file) / (2 ** file.VOILUTSequence[0].LUTDescriptor[2] - 1)
    changes.append("DICOM with no window stretched to its own range")
    values = values.astype(np.float64)
    return (values - values.min()) / (np.ptp(values) or 1)
