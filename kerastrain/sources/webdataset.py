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
from kerastrain.records.names import canonical, in_natural_order, split_of_file
from kerastrain.records.source import Item, Label
from kerastrain.sources import archive, words
from kerastrain.sources.cells import as_class
from kerastrain.sources.classes import LabelledSource, find_class_list
from kerastrain.sources.nested import json_fields
from kerastrain.sources.tree import Question, Tree, chosen
from kerastrain.sources.words import LABEL_SUFFIXES
from kerastrain.text import decode_text, some

_NUMBERED = re.compile(r"(^|[/_.-])\d{4,6}\.tar|(train|val|test)\w*-\d+\.tar")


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
                labelled = "/" not in key or any(suffix in (*LABEL_SUFFIXES, ".json") for suffix in members)
                # Numbered tars are shards, and never one for each class, whatever goes with the images.
                is_shard = _NUMBERED.search(name) and members.keys() & {".json", ".txt"}
                has_label = is_shard or _sample_label(members, None) is not None
                if labelled and has_label and any(map(has_image_suffix, members)):
                    return tars
    return []


def read_webdataset(tree: Tree, config: SourceConfig) -> LabelledSource:
    tars = webdataset_files(tree) or [name for name in tree.others if ".tar" in name.lower()]
    if not (names := [name for name in tars if chosen(name, config.tables)]):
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

    source = LabelledSource("webdataset", items(), tree.paths(names))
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
        records = [json_fields(decode_text(members[".json"])[0]) for members in notes if ".json" in members]
        raise Question(
            f"{name} is a WebDataset shard, but no label goes with its first images. Give each a .cls file, "
            "or name the ending of its file, or the key in its .json file, with --label_key.",
            *(
                {"label_key": key}
                for key in (records or [{}])[0]
                if not words.is_named(key, words.REMARK_TITLE)
            ),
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
    """Reads `7.cls`, a key of `7.json` with dots for a nested one, or a word in `7.txt`. -1 is no label."""
    fields = json_fields(decode_text(members[".json"])[0]) if ".json" in members else {}
    endings = [f".{key}"] if key else [*LABEL_SUFFIXES, ".txt"]
    files = {
        end: canonical(decode_text(members[end])[0]) for end in endings if end in members and end != ".json"
    }
    caption = "" if key else files.pop(".txt", "")
    texts = [
        *files.values(),
        *(
            text
            for name, text in fields.items()
            if name == key or (not key and words.is_named(name, words.LABEL_TITLE))
        ),
        caption if re.fullmatch(r"\S+( [^\d\s]\S*){0,2}", caption) else "",
    ]
    label = canonical(as_class(next(filter(None, texts), "")))
    return None if label in ("", "-1") else int(label) if label.removeprefix("-").isdecimal() else label
