"""WebDataset: tar shards in which each image has a small file with its label. They are streamed."""

import contextlib
import functools
import itertools
import posixpath
import re
from collections.abc import Generator, Iterator
from pathlib import Path

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError
from kerastrain.records import limits
from kerastrain.records.listing import has_image_suffix, is_junk
from kerastrain.records.names import in_natural_order, split_of_file
from kerastrain.records.source import (
    Item,
    Label,
    Source,
    Tree,
    Undecided,
    as_label,
    find_class_list,
    some,
)
from kerastrain.sources import archive
from kerastrain.sources.annotations import chosen
from kerastrain.sources.companions import LABEL_SUFFIXES, label_in, label_keys

_NUMBERED = re.compile(r"(^|[/_.-])\d{4,6}\.tar")


def webdataset_files(tree: Tree) -> list[str]:
    """All the tar files, if one of them starts with an image and its label. A test split may have none."""
    tars = [
        name for name in tree.others if ".tar" in name.lower() or name.lower().endswith(".tgz") or tree.single
    ]
    tars = [name for name in in_natural_order(tars) if archive.has_tar_header(tree.root / name)]
    for name in {split_of_file(name): name for name in tars}.values():
        with contextlib.suppress(InputError), contextlib.closing(_samples(tree.root / name)) as samples:
            for key, members in itertools.islice(samples, 3):
                # In a packed folder of classes, text beside an image is a caption.
                labelled = "/" not in key or any(suffix in LABEL_SUFFIXES for suffix in members)
                # Numbered tars are shards, and never one for each class, whatever goes with the images.
                is_shard = _NUMBERED.search(name) and members.keys() & {".json", ".txt"}
                has_label = is_shard or _sample_label(members, None) is not None
                if labelled and has_label and any(map(has_image_suffix, members)):
                    return tars
    return []


def read_webdataset(tree: Tree, config: SourceConfig) -> Source:
    tars = webdataset_files(tree) or [name for name in tree.others if ".tar" in name.lower()]
    if not (names := [name for name in tars if chosen(name, config)]):
        raise InputError(f"{tree.shown} holds no WebDataset shard. Check the path, --format and --tables.")
    _require_labels(tree, names, config.label_key)

    def items() -> Iterator[Item]:
        for name in names:
            for key, members in _samples(tree.root / name):
                if pictures := sorted(
                    filter(has_image_suffix, members), key=lambda suffix: suffix.count(".")
                ):
                    label = _sample_label(members, config.label_key)
                    yield Item(
                        f"{name}#{key}{pictures[0]}",
                        members[pictures[0]],
                        label,
                        split_of_file(name) or split_of_file(posixpath.dirname(key)),
                    )

    source = Source("webdataset", items(), tree.paths(names))
    source.note("Labels", f"the file beside each image in {some(names)}")
    source.note("Splits", "the files' names")
    return source.name_classes(
        find_class_list(tree.root, ("classes.txt", "class_names.txt", "classnames.txt", "labels.txt")), config
    )


def _require_labels(tree: Tree, names: list[str], key: str | None) -> None:
    name = min(names, key=lambda name: split_of_file(name) == "test")
    with contextlib.closing(_samples(tree.root / name)) as samples:
        notes = [
            {e: c for e, c in m.items() if not has_image_suffix(e)} for _, m in itertools.islice(samples, 50)
        ]
    if all(_sample_label(members, key) is None for members in notes):
        raise Undecided(
            f"{name} is a WebDataset shard, but no label goes with its first images. Give each a .cls file, "
            "or name the ending of its file, or the key in its .json file, with --label_key.",
            *label_keys([members[".json"] for members in notes if ".json" in members]),
        )


def _samples(path: Path) -> Generator[tuple[str, dict[str, bytes]], None, None]:
    """Neighbours whose names agree up to the first dot are one sample. Yields its members by their ending."""
    key = ""
    members: dict[str, bytes] = {}
    for member, stream in archive.tar_members(path):
        folder, _, base = member.name.removeprefix("./").rpartition("/")
        if stream is None or is_junk(base) or member.size > limits.MAX_FILE_BYTES:
            continue
        stem, dot, ending = base.partition(".")
        if (name := posixpath.join(folder, stem)) != key or dot + ending.lower() in members:
            if members:
                yield key, members
            key, members = name, {}
        with archive.reading(path):
            members[dot + ending.lower()] = b"".join(iter(functools.partial(stream.read, 1 << 20), b""))
    if members:
        yield key, members


def _sample_label(members: dict[str, bytes], key: str | None) -> Label | None:
    endings = (f".{key}", ".json") if key else (*LABEL_SUFFIXES, ".json", ".txt")
    labels = (
        label_in(".cls" if e == f".{key}" != ".json" else e, members[e], key) for e in endings if e in members
    )
    label = next(filter(None, labels), None)
    return as_label(int(label) if label and label.removeprefix("-").isdecimal() else label)
