"""OneFlow's OFRecord parts."""

import posixpath
import re

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError
from kerastrain.records import limits
from kerastrain.records.example import parse_ofrecord
from kerastrain.records.framing import read_ofrecords, starts_tfrecord
from kerastrain.records.sources.class_lists import find_class_list, read_class_list
from kerastrain.records.sources.features import RecordReader
from kerastrain.records.sources.packing import one_of_each, unpacked_head
from kerastrain.records.sources.source import Source, Tree


def recognises(tree: Tree) -> bool:
    return any(_starts_ofrecord(tree, name) for name in tree.others)


def read(tree: Tree, config: SourceConfig) -> Source:
    names = one_of_each(
        [
            name
            for name in tree.others
            if tree.single
            or re.fullmatch(r"part-\d+", posixpath.basename(name))
            or _starts_ofrecord(tree, name)
        ]
    )
    if not names:
        raise InputError(f"{tree.shown} holds no OFRecord part. Check the path, or leave out --format.")
    class_list = find_class_list(tree.root)
    reader = RecordReader(tree, config, read_ofrecords, parse_ofrecord, {})
    return Source(
        "ofrecord",
        reader.items(names),
        lambda: [*tree.paths(names), *class_list],
        class_names=read_class_list(class_list),
        label_names=reader.label_names,
    )


def _starts_ofrecord(tree: Tree, name: str) -> bool:
    """There is no header: only a likely length, and then the tag of the message's first field."""
    head = unpacked_head(tree.root / name, 12)
    length = int.from_bytes(head[:8], "little")
    return head[8:9] == b"\x0a" and 0 < length <= limits.MAX_RECORD_BYTES and not starts_tfrecord(head)
