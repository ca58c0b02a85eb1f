"""TFRecords that other tools wrote, plain or packed, and our own when they are converted again."""

import collections
import itertools
import json
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError
from kerastrain.records.dataset import DataSet
from kerastrain.records.example import parse_example
from kerastrain.records.framing import HEADER_BYTES, read_tfrecords, starts_tfrecord
from kerastrain.records.manifest import MANIFEST_NAME, holds_data_set
from kerastrain.records.sources.class_lists import USUAL_LISTS, find_class_list, read_class_list
from kerastrain.records.sources.features import RecordReader
from kerastrain.records.sources.packing import one_of_each, unpacked_head
from kerastrain.records.sources.source import Item, Source, Tree
from kerastrain.text import read_text

_NAMED = re.compile(r"(\.tfrec(ords?)?|-\d{2,}-of-\d{2,})(\.gz)?$", re.IGNORECASE)
_NUMBERED = re.compile(r"(.*-)(\d{2,5})(-of-(\d{2,5})\D*)")


def recognises(tree: Tree) -> bool:
    return bool(_files(tree))


def read(tree: Tree, config: SourceConfig) -> Source:
    names = _files(tree) or (tree.names if tree.single else [])
    if not names:
        raise InputError(f"{tree.shown} holds no TFRecord file. Check the path, or leave out --format.")
    folder = (tree.root / names[0]).parent
    total = None
    if holds_data_set(folder):
        manifest = DataSet.open(folder).manifest
        beside, class_names = [folder / MANIFEST_NAME], manifest.classes
        total = None if tree.single else manifest.num_examples
    elif beside := _class_list(folder, tree, config):
        class_names = read_class_list(beside)
    else:
        beside = find_class_list(folder, ("features.json",))
        class_names = _declared_names(beside[0], config.label_key or "label") if beside else ()
    reader = RecordReader(tree, config, read_tfrecords, parse_example, {})
    items = itertools.chain(() if tree.single else _missing_shards(names), reader.items(names))
    return Source(
        "tfrecord", items, lambda: [*tree.paths(names), *beside], total, class_names, reader.label_names
    )


def _files(tree: Tree) -> list[str]:
    """By content, or by name so that a damaged shard is reported. TensorBoard's logs are framed alike."""
    return one_of_each(
        [
            name
            for name in tree.others
            if "tfevents" not in name
            and (_NAMED.search(name) or starts_tfrecord(unpacked_head(tree.root / name, HEADER_BYTES)))
        ]
    )


def _missing_shards(names: list[str]) -> Iterator[Item]:
    series = collections.defaultdict(set)
    for match in filter(None, map(_NUMBERED.fullmatch, names)):
        series[match[1], match[3], len(match[2]), int(match[4])].add(int(match[2]))
    for (start, end, digits, count), present in series.items():
        first = 1 if count in present else 0
        for number in sorted(set(range(first, first + count)) - present):
            yield Item(f"{start}{number:0{digits}d}{end}", InputError("the shard is missing"))


def _class_list(folder: Path, tree: Tree, config: SourceConfig) -> list[Path]:
    key = posixpath.basename(config.label_key or "label")
    lists = (f"{key}.labels.txt", *USUAL_LISTS)  # the first is TensorFlow Datasets'
    return find_class_list(folder, lists) or find_class_list(tree.root, lists)


def _declared_names(path: Path, key: str) -> tuple[str, ...]:
    """Names in the `features.json` of TensorFlow Datasets. Most versions give only their number there."""
    try:
        label = json.loads(read_text(path))["featuresDict"]["features"][key]["classLabel"]
        return tuple(map(str, label["names"]))
    except (ValueError, LookupError, TypeError):
        return ()
