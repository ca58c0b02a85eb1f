"""What a source's folders and tables say of its images, and what has been settled from that so far."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from kerastrain.config.data import SourceConfig
from kerastrain.records.names import split_in
from kerastrain.records.source import Source, Tree
from kerastrain.sources import folders
from kerastrain.sources.annotations import Annotations, patterns
from kerastrain.sources.folders import Layout
from kerastrain.sources.masks import find_masks
from kerastrain.sources.table import Entry, Table

_WITH_BOXES = re.compile(r"([^\W\d]\S*)( \d+){4}( \1( \d+){4})*")  # as in ImageNet's solutions


@dataclass(eq=False)
class Listing:
    """A table with its rows resolved to images."""

    table: Table
    entries: list[Entry]

    @property
    def family(self) -> str:
        """Equal for `train1.txt` and `test1.txt`, which belong together."""
        parts = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+|[^\x00-\x7f]+", self.table.name)
        return " ".join(re.sub("^(train|val|test)(?=list)", "", p) for p in parts if not split_in(p))

    def labels(self) -> dict[str, str]:
        return {
            e.image: str(e.item.label)
            for e in self.entries
            if e.item.label and isinstance(e.item.content, Path)
        }

    def respell(self, spelling: dict[str, str]) -> None:
        self.entries = [
            e._replace(item=replace(e.item, label=spelling[str(e.item.label)]))
            if e.item.label in spelling
            else e
            for e in self.entries
        ]


class Evidence:
    def __init__(self, tree: Tree, config: SourceConfig) -> None:
        self.tree, self.config, self.source = tree, config, Source("folders", (), ())
        literal = config.takes_folders_as_they_are
        masks = set() if literal else find_masks(tree)
        self.images = [name for name in tree.images if name not in masks]
        if literal:
            self.layout = folders.literal_reading(tree, config)
        elif config.format == "table":
            self.layout = Layout({})
        else:
            self.layout = folders.best_reading(self.images, tree.shown)
        self._annotations = annotations = Annotations(tree, self.images, self.layout, config, self.source)
        self.ignored = annotations.ignored  # the files, by the reason
        self.ignored["masks of the images"] += sorted(masks)
        self.listings = [self.listing(table) for table in annotations.tables]
        with_labels = (one for one in self.listings if one.table.labels)
        self.labelled = sorted(with_labels, key=lambda one: not one.table.sure)
        # `layout.read` settles these.
        self.by_folders = False  # whether the folders name the classes
        self.owners: dict[str, Listing] = {}  # the table that labels each image
        self.splits: dict[str, str] = {}  # of the images that tables list
        self.path_splits = ""  # the part of the images' paths that gave their splits

    def listing(self, table: Table) -> Listing:
        one = Listing(table, list(table.entries(self.tree.root, self._annotations.split_of(table))))
        if table.labels and (
            boxed := {m[0]: m[1] for m in map(_WITH_BOXES.fullmatch, table.values(table.labels[0])) if m}
        ):
            one.respell(boxed)
        return one

    def without(self, dropped: Iterable[Listing]) -> dict[str, object]:
        names = {one.table.name for one in dropped}
        return {"tables": patterns([one.table for one in self.listings if one.table.name not in names])}

    def unread(self) -> list[str]:
        reasons = ("naming no image", "not images", "unreadable, and naming no image")
        return [name for reason in reasons for name in self.ignored[reason]]
