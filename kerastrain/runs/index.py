"""A run's own list of its images, from which its shards can be written again however a source is read."""

import dataclasses
import functools
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kerastrain.config.data import ConversionConfig
from kerastrain.errors import InputError, newer_format
from kerastrain.records.dataset import Catalog, DataSet
from kerastrain.records.encoding import store
from kerastrain.records.manifest import Manifest
from kerastrain.records.source import Item, Source
from kerastrain.records.spool import Spool
from kerastrain.records.writer import write_like
from kerastrain.runs.checkpoints import Checkpoint
from kerastrain.text import some

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Index:
    manifest: Manifest  # Its counts give each image's split and shard.
    catalog: Catalog  # of every split, in the order of the shards

    @classmethod
    def of(cls, data: DataSet) -> "Index":
        return cls(data.manifest, data.catalog(*data.manifest.splits))

    def write(self, path: Path) -> None:
        fields = {field.name: getattr(self.catalog, field.name) for field in dataclasses.fields(Catalog)}
        arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
        lists = {name: value for name, value in fields.items() if name not in arrays}
        state = {"format_version": FORMAT_VERSION, "manifest": self.manifest.to_json(), "catalog": lists}
        Checkpoint(arrays, state).write(path)

    @classmethod
    def read(cls, path: Path) -> "Index":
        stored = Checkpoint.read(path)
        if (version := stored.state["format_version"]) > FORMAT_VERSION:
            raise newer_format(path, version, FORMAT_VERSION)
        manifest = Manifest.from_json(stored.state["manifest"])
        return cls(manifest, Catalog(**stored.state["catalog"] | stored.arrays))

    def has_examples_of(self, other: "Index") -> bool:
        """Whether their sources said the same of the same images, however conversion then split them."""
        return self.manifest.classes == other.manifest.classes and self._examples() == other._examples()

    def write_shards(self, images: Iterable[Item], max_side: int | None, folder: Path) -> None:
        """Fills `folder` with the listed data set. Of `images`, only the content is read."""
        catalog, manifest = self.catalog, self.manifest
        source = Source(format="", items=(Item(image.name, image.content, 0) for image in images), paths=())
        with Spool.within(folder) as spool:
            config = ConversionConfig(max_side=max_side, pixel_range=manifest.pixel_range)
            spool.fill(source, config, functools.partial(store, basic_dicom=manifest.basic_dicom))
            spooled = map(spool.record, range(len(spool.rows)))
            found = {record.original or record.digest: row for row, record in enumerate(spooled)}
            rows = [found.get(digest, -1) for digest in catalog.originals.tolist()]
            if lost := [name for name, row in zip(catalog.filenames, rows, strict=True) if row < 0]:
                raise InputError(f"{len(lost):,} of its images are gone or have changed: {some(lost)}.")
            listed = zip(rows, catalog.labels, catalog.filenames, catalog.group_names, strict=True)
            records = (
                dataclasses.replace(spool.record(row, label), filename=name, group=group)
                for row, label, name, group in listed
            )
            counts = {name: split.num_examples for name, split in manifest.splits.items()}
            write_like(manifest, counts, records, catalog.labels, folder)

    def _examples(self) -> list[tuple[Any, ...]]:
        catalog, manifest = self.catalog, self.manifest
        splits = ["train" if name in manifest.held_out else name for name in manifest.splits]
        columns = (
            catalog.filenames,
            catalog.originals.tolist(),
            [label.tobytes() for label in catalog.labels],
            np.repeat(splits, [split.num_examples for split in manifest.splits.values()]).tolist(),
            np.where(catalog.named, catalog.group_names, "").tolist(),
        )
        return sorted(zip(*columns, strict=True))
