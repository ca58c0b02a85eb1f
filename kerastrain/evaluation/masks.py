"""The masks that a source keeps beside its photos, such as those in MVTec's `ground_truth`."""

import contextlib
import posixpath
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from kerastrain.config.pipeline import Preprocessing
from kerastrain.errors import InputError
from kerastrain.pipeline.preprocess import fit_to_input
from kerastrain.records.images import decode_pixels, read_image_file
from kerastrain.sources.masks import find_masks
from kerastrain.sources.tree import Tree


@dataclass(frozen=True)
class Masks:
    source: str  # Only a folder on this machine gives any.
    preprocessing: Preprocessing

    def read(self, photo: str) -> np.ndarray | None:
        """Where the photo's mask is set, at the network's size. None if it has no mask that can be read."""
        if photo in self._names:
            with contextlib.suppress(InputError):
                mask = decode_pixels(read_image_file(Path(self.source, self._names[photo])))
                marked = np.uint8(255) * (mask.max(2, keepdims=True) > mask.max() / 2)
                return np.max(fit_to_input(marked, self.preprocessing), 2) > 0 if marked.any() else None
        return None

    @cached_property
    def _names(self) -> dict[str, str]:
        """Each photo's mask. Where photos of several classes share a name, the folders' names decide."""
        masks = find_masks(Tree.at(Path(self.source)).images) if Path(self.source).is_dir() else {}
        return {
            photo: mask
            for mask, photos in masks.items()
            for photo in photos
            if len(photos) == 1 or _folder_of(photo) == _folder_of(mask)
        }


def _folder_of(name: str) -> str:
    return posixpath.basename(posixpath.dirname(name))
