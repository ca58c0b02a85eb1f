"""The check that an ONNX or LiteRT file passes, in its own runtime, before it is published."""

import contextlib
import logging
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from kerastrain.errors import KerastrainError
from kerastrain.inference.predictor import Predictor
from kerastrain.pipeline.preprocess import fit_to_input, normalise
from kerastrain.serving.description import Check
from kerastrain.serving.formats.model_file import ModelFile
from kerastrain.serving.probes import textures
from kerastrain.serving.reference import CheckFailed, FileReference

log = logging.getLogger(__name__)

# In grey levels. A value that lies halfway may round either way, once across and once down.
_LARGEST_GAP, _MEAN_GAP = 2, 0.25


def verify_file(file: ModelFile, predictor: Predictor) -> Check:
    """Runs a batch that must shrink and a grey image that must grow, and compares each output with Keras."""
    settings = predictor.preprocessing
    batches = textures(*settings.size)
    with tf.device("/CPU:0"):
        evaluated = [fit_to_input(tf.constant(batch), settings).numpy() for batch in batches]
    fitted = [file.fit(batch) for batch in batches] if file.resizes else evaluated
    for ours, theirs in zip(fitted, evaluated, strict=True):
        gaps = np.abs(ours.astype(int) - theirs)
        if gaps.max() > _LARGEST_GAP or gaps.mean() > _MEAN_GAP:
            raise CheckFailed(f"{file.runtime} resizes otherwise, by up to {gaps.max()} grey levels.")
    reference = FileReference(predictor, normalise(np.concatenate(fitted), settings).numpy())
    differences, start = [], 0
    for batch in batches if file.resizes else fitted:
        outputs, where = file.run(batch), f"the file, in {file.runtime} at batch size {len(batch)},"
        if sorted(outputs) != (wanted := sorted(file.outputs or reference.answers)):
            raise CheckFailed(f"{where} gives {sorted(outputs)}, not {wanted}.")
        differences.append(reference.compare(where, outputs, np.arange(start, start + len(batch))))
        start += len(batch)
    return Check(file.runtime, max(differences))


@contextlib.contextmanager
def explaining_failure(format_name: str) -> Iterator[None]:
    """Turns a converter's or runtime's exception into a short error, as some quote the whole graph."""
    try:
        yield
    except (KerastrainError, ImportError, MemoryError):
        raise
    except OSError as error:
        raise KerastrainError(
            f"Cannot write temporary files for {format_name}: {error}. Free some space, or set TMPDIR."
        ) from error
    except Exception as error:
        log.debug("The whole error:", exc_info=True)
        lines = str(error).strip().splitlines() or [type(error).__name__]
        cause = next((line for line in lines if line.startswith("TF Select ops")), lines[0])[:300]
        raise CheckFailed(
            f"{format_name} cannot hold or run this network ({cause}). "
            f"Leave {format_name} out of --export_format."
        ) from error
