"""Whether a mirror changes what a data set's images show, as it does with digits, letters and arrows."""

import itertools

import numpy as np
from PIL import Image

from kerastrain.evidence import Evidence
from kerastrain.records.dataset import DataSet
from kerastrain.records.encoding import record_image
from kerastrain.tasks import Task

_IMAGES, _SIDE = 1500, 16
_LEVEL = 0.01


def mirror_changes_labels(data: DataSet, task: Task) -> bool:
    """Whether mirrored thumbnails find a nearest neighbour of their own class clearly less often."""
    pictures, targets, groups = [], [], []
    for index, record in enumerate(itertools.islice(data.iter_records("train"), _IMAGES)):
        grey = record_image(record, _SIDE).convert("L").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
        pictures.append(np.asarray(grey, np.float32))
        targets.append(record.label)
        groups.append(record.group or str(index))
    thumbnails = np.stack(pictures)
    thumbnails -= thumbnails.mean((1, 2), keepdims=True)
    thumbnails /= np.maximum(np.linalg.norm(thumbnails, axis=(1, 2), keepdims=True), 1)
    strata, related = task.targets.strata(np.array(targets)), np.equal.outer(groups, groups)

    def finds_own_class(asked: np.ndarray) -> np.ndarray:
        likeness = np.tensordot(asked, thumbnails, ((1, 2), (1, 2)))
        return strata[np.where(related, -np.inf, likeness).argmax(1)] == strata

    plain, mirrored = finds_own_class(thumbnails), finds_own_class(thumbnails[:, :, ::-1])
    change = Evidence(mirrored, np.array(groups)).change_from(plain)
    return change.value < 0 and change.p_value < _LEVEL
