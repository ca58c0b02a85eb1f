"""WebDataset: tar shards in which each image has a small file with its label. They are streamed."""

import contextlib
import itertools
import posixpath
import re
from collections.abc import Generator, Iterator
from pathlib import Path

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError
from kerastrain.records import limits
from kerastrain.records.listing import has_image_suffix, is_junk
from kerastrain.records.names import canonical, in_natural_order, split_of_file
from kerastrain.records.source import Item, Label
from kerastrain.sources import archive, words
from kerastrain.sources.cells import as_class
from kerastrain.sources.classes import LabelledSource
from kerastrain.sources.nested import json_fields
from kerastrain.sources.tree import Question, Tree
from kerastrain.sources.words import LABEL_SUFFIXES
from kerastrain.text import decode_text

_NUMBERED = re.compile(r"(^|[/_.-])\d{4,6}\.tar|(train|val|test)\w*-\d+\.tar")


def webdataset_files(tree: Tree) -> list[str]:
    """All the tar files, if one of them starts with an image and its label. A test split may have none."""
    tars = [name for name in tree.others if tree.single or re.search(r"(?i)\.tar|\.tgz$", name)]
    tars = [name for name in in_natural_order(tars) if archive.has_tar_header(tree.root / name)]
    for name in {split_of_file(name): name for name in tars}.values():
        with contextlib.suppress(InputError), contextlib.closing(_samples(tree.root / name)) as samples:
            for key, members in itertools.islice(samples, 3):
                # Numbered tars are shards. In a packed folder of classes, text beside an image is a caption.
                has_notes = ".json" in members or (".txt" in members and "/" not in key)
                has_label = (has_notes and _NUMBERED.search(name)) or _sample_label(members, None) is not None
                if has_label and any(map(has_image_suffix, members)):
                    return tars
    return []


def read(tree: Tree, names: list[str], config: SourceConfig) -> LabelledSource:
    _require_labels(tree, min(names, key=lambda name: split_of_file(name) == "test"), config.label_key)

    def items() -> Iterator[Item]:
        for name in names:
            for key, members in _samples(tree.root / name):
                split = split_of_file(name) or split_of_file(posixpath.dirname(key))
                if endings := list(filter(has_image_suffix, members)):
                    ending = min(endings, key=lambda ending: ending.count("."))  # not `7.mask.png`
                    label = _sample_label(members, config.label_key)
                    yield Item(f"{name}#{key}{ending}", members[ending], label, split)

    return LabelledSource("webdataset", items(), tree.paths(names))


def _require_labels(tree: Tree, name: str, key: str | None) -> None:
    notes: dict[str, str] = {}
    with contextlib.closing(_samples(tree.root / name)) as samples:
        for _, members in itertools.islice(samples, 50):
            if _sample_label(members, key) is not None:
                return
            notes |= _notes(members)
    raise Question(
        f"{name} is a WebDataset shard, but no label goes with its first images. Give each a .cls file, or "
        "name the ending of its file, or the key in its .json file, with --label_key.",
        *({"label_key": title} for title in notes),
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
        members[dot + ending.lower()] = b"".join(archive.blocks(path, stream))
    if members:
        yield key, members


def _notes(members: dict[str, bytes]) -> dict[str, str]:
    """The text of each short file by its ending, and the cells of `7.json` with dots in a nested key."""
    short = (end for end, content in members.items() if len(content) < 1000 and not has_image_suffix(end))
    notes = {ending[1:]: decode_text(members[ending])[0] for ending in short if ending != ".json"}
    return notes | (json_fields(decode_text(members[".json"])[0]) if ".json" in members else {})


def _sample_label(members: dict[str, bytes], key: str | None) -> Label | None:
    """Reads the note that `key` names, or else `7.cls` or a label in `7.json`. -1 is no label."""
    notes = _notes(members)
    keys = (
        [key]
        if key
        else [x for x in notes if f".{x}" in LABEL_SUFFIXES or words.is_named(x, words.LABEL_TITLE)]
    )
    label = canonical(as_class(canonical(next(filter(None, map(notes.get, keys)), ""))))
    return None if label in ("", "-1") else int(label) if label.removeprefix("-").isdecimal() else label
