"""Tells a source's format from its content, and opens it."""

from collections.abc import Callable
from typing import NamedTuple

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError
from kerastrain.records.sources import cifar, folders, idx
from kerastrain.records.sources.source import Source, Tree


class Reader(NamedTuple):
    formats: tuple[str, ...]  # its values of --format
    recognises: Callable[[Tree], bool]
    read: Callable[[Tree, SourceConfig], Source]


READERS = (
    Reader(("idx",), idx.recognises, idx.read),
    Reader(("cifar10", "cifar100"), cifar.recognises, cifar.read),
    Reader(("folders", "classes"), folders.recognises, folders.read),
)


def open_source(tree: Tree, config: SourceConfig) -> Source:
    for reader in READERS:
        if config.format in reader.formats or (config.format == "auto" and reader.recognises(tree)):
            return reader.read(tree, config)
    raise InputError(f"Found no labelled images in {tree.shown}.")
