"""Converts the pictures of --unlabelled to shards that can follow a data set's own."""

import logging
from pathlib import Path

import numpy as np

from kerastrain.config.data import ConversionConfig
from kerastrain.errors import InputError
from kerastrain.records import twins
from kerastrain.records.cache import cached, listing_key
from kerastrain.records.dataset import DataSet
from kerastrain.records.listing import image_files
from kerastrain.records.source import Item, Source
from kerastrain.records.staging import staged
from kerastrain.records.writer import Converter, write_data_set, write_like
from kerastrain.storage import require_path

log = logging.getLogger(__name__)


def open_unlabelled(folder: Path, data: DataSet, conversion: ConversionConfig) -> DataSet:
    """The folder's pictures as one training split, in the cache. Their labels mean nothing.

    Any image of `data` may be held out, if only in a trial. So its copies, twins and group are left out.
    """
    require_path("unlabelled", folder)
    folder = folder.resolve()  # A run stores it so, and must find the same entry of the cache.
    if not (files := image_files(folder) if folder.is_dir() else []):
        raise InputError(f"--unlabelled: {folder} is no folder of images. Name one, or drop the flag.")
    manifest = data.manifest
    kept = {flag: conversion.values()[flag] for flag in ("max_side", "on_error", "group_pattern")}
    config = ConversionConfig.of(kept | {"pixel_range": manifest.pixel_range})

    def write(output: Path) -> None:
        log.info("Converting %s into %s.", folder, output)
        items = (Item(file.relative_to(folder).as_posix(), file, 0) for file in files)
        any_label = data.catalog("train").labels[:1]
        source = Source("folder", items, files, len(files), targets_of=lambda _: (manifest.task, any_label))
        converter = Converter(place=_unsplit, basic_dicom=manifest.basic_dicom)
        with staged(output) as stage:
            (stage / "all").mkdir()
            write_data_set(source, stage / "all", config, converter)
            every = DataSet.open(stage / "all")
            if not len(rows := np.flatnonzero(~_resembles(every, data))):
                raise InputError(f"--unlabelled: every picture in {folder} is in --data. Drop the flag.")
            labels = every.catalog("train").labels[rows]
            write_like(every.manifest, {"train": len(rows)}, every.read_records("train", rows), labels, stage)

    return cached(f"unlabelled-{listing_key(files, config.values() | {'data': data.fingerprint})}", write)


def _unsplit(*_: object) -> tuple[str, ...]:
    """Holds nothing out, and keeps the groups that the names give."""
    return ()


def _resembles(pictures: DataSet, data: DataSet) -> np.ndarray:
    """Marks the pictures that are copies or twins of an image of `data`, or share its group."""
    own, known = pictures.catalog("train"), data.catalog(*data.manifest.splits)
    copies = own.among(np.union1d(known.digests, known.originals))
    alike = twins.have_twins(pictures.signatures(np.arange(len(own))), data.signatures(np.arange(len(known))))
    return copies | alike | (own.named & np.isin(own.group_names, known.group_names))
