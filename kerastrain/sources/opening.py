"""Opens a source under its one reading, or lists every sensible reading of it."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError
from kerastrain.records.source import Item, Source
from kerastrain.sources.detect import needs_unpacking, open_source, unpacked
from kerastrain.sources.tree import Tree

__all__ = ["Reading", "every_image", "needs_unpacking", "open_source", "readings", "unpacked"]


@dataclass(frozen=True)
class Reading:
    """One way to read a source: its files, and flags that leave no question open."""

    tree: Tree
    config: SourceConfig

    def open(self) -> Source:
        return open_source(self.tree, self.config)


def readings(tree: Tree, config: SourceConfig) -> Iterator[Reading]:
    """Yields each sensible reading that `config` allows, the default first."""
    for flags in ({}, {"format": "folders"}, {"format": "table"}):
        with contextlib.suppress(InputError):
            reading = Reading(tree, replace(config, **flags))  # type: ignore[arg-type]
            reading.open()
            yield reading


def every_image(tree: Tree, config: SourceConfig) -> Iterator[Item]:
    """Yields the images of the source, whatever their labels. One may come more than once."""
    for reading in readings(tree, config):
        yield from reading.open().items
    yield from (Item(name, tree.root / name) for name in tree.images)
