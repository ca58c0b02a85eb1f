"""A Keras model together with its parts."""

from dataclasses import dataclass
from functools import cached_property

import keras

from kerastrain.models.backbone import split_backbone


@dataclass(frozen=True)
class Network:
    """`model` takes normalised float32 images to float32 logits. Its parts share its variables."""

    model: keras.Model

    @cached_property
    def _parts(self) -> tuple[keras.Model, keras.Model]:
        return split_backbone(self.model)

    @property
    def backbone(self) -> keras.Model:
        """Takes images to the features that the head reads."""
        return self._parts[0]

    @property
    def head(self) -> keras.Model:
        """Takes features to logits."""
        return self._parts[1]
