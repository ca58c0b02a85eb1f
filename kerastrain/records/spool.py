"""Conversion's first pass: each image decoded once and kept on disk, until the order is known."""

import collections
import functools
import os
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import google_crc32c
import numpy as np
from PIL import Image

from kerastrain.config.data import ConversionConfig
from kerastrain.errors import InputError
from kerastrain.progress import progress
from kerastrain.records import duplicates
from kerastrain.records.depth import Range, RangeChoice
from kerastrain.records.encoding import RAW_SIDE, record_image, store
from kerastrain.records.example import Record, content_digest
from kerastrain.records.exclusion import Exclusion
from kerastrain.records.groups import COPIES_PREFIX
from kerastrain.records.images import read_image_file
from kerastrain.records.manifest import SPLITS, Skipped
from kerastrain.records.names import canonical, valid_text
from kerastrain.records.parallel import map_images
from kerastrain.records.relabelling import Relabelling
from kerastrain.records.source import Item, Label, Source

FORMATS = ("raw", "jpeg", "png")
NO_GROUP = -1
# All that stays in memory for each image. `moments` are the means of x and of x squared for R, G and B.
ROW = np.dtype(
    [
        ("offset", "<i8"),
        ("label", "<i4"),
        ("split", "u1"),
        ("group", "<i4"),
        ("key", "<u4"),  # a checksum of what the source holds, from which the split is drawn
        ("checksum", "<u8"),  # equal for equal stored images
        ("size", "<i4"),
        ("height", "<i4"),
        ("width", "<i4"),
        ("channels", "u1"),
        ("format", "u1"),
        ("moments", "<f4", (2, 3)),
    ]
)
_PLACE, _FACTS = struct.Struct("<qiBi"), struct.Struct("<IQiiiBB6f")
# Sizes of the name and the content; whether the content is a path; that file's checksum; `Record.original`.
_ENTRY = struct.Struct("<ii?IQ")
_DETAIL_IMAGES, _DETAIL_SIDE = 32, 512
_POWERS = np.stack([np.linspace(0, 1, 256), np.linspace(0, 1, 256) ** 2])


@dataclass(frozen=True)
class _Prepared:
    item: Item
    entry: bytes
    facts: bytes
    thumbnail: bytes
    changes: tuple[str, ...]
    extremes: Range | None


class Spool:
    """Holds a source's images in two temporary files, and a row of facts about each in memory."""

    def __init__(self, entries: IO[bytes], thumbnails: IO[bytes]) -> None:
        self._entries, self.thumbnails = entries, thumbnails
        self.rows = np.empty(0, ROW)
        self.labels: dict[Label, int] = {}  # numbered as they appear, which is what `rows` holds
        self.groups: dict[str, int] = {}  # likewise
        self._group_names: list[str] = []
        self.excluded_labels: set[Label] = set()
        self.changed: collections.Counter[str] = collections.Counter()
        self.skipped: list[Skipped] = []
        self.found = self.excluded = 0
        self.unlabelled = 0
        self.first_unlabelled = ""

    def fill(
        self, source: Source, exclusion: Exclusion, relabelling: Relabelling, config: ConversionConfig
    ) -> None:
        rows, offset = bytearray(), 0
        self.depth = RangeChoice(config, source.pixel_range)
        prepare = functools.partial(_prepare, config=config, pixel_range=self.depth.value)
        pattern = re.compile(config.group_pattern) if config.group_pattern else None
        with (
            progress("Reading images", source.total) as advance,
            map_images(prepare, self._wanted(source, exclusion, relabelling), _is_light) as results,
        ):
            shown = 0
            for result in results:
                advance(self.found - shown)
                shown = self.found
                if isinstance(result, Skipped):
                    self.skipped.append(result)
                    continue
                assert result.item.label is not None
                relabelling.note(result.item, len(rows) // ROW.itemsize)
                label = self.labels.setdefault(result.item.label, len(self.labels))
                split = SPLITS.index(result.item.split or "train")
                group = "" if config.source.as_released else _group_of(result.item, pattern)
                rows += _PLACE.pack(offset, label, split, self.group_number(group)) + result.facts
                if result.extremes:
                    self.depth.note(*result.extremes)
                offset += self._entries.write(result.entry)
                self.thumbnails.write(result.thumbnail)
                for change in result.changes:
                    self.changed[change] += 1
        self.rows = np.frombuffer(rows, ROW)

    def group_number(self, name: str) -> int:
        if name and name not in self.groups:
            self.groups[name] = len(self.groups)
            self._group_names.append(name)
        return self.groups.get(name, NO_GROUP)

    def record(self, index: int, target: np.ndarray | None = None) -> Record:
        offset, label, _, group, _, _, _, height, width, channels, format, _ = self.rows[index].item()
        if target is not None:
            label = tuple(target.tolist()) if target.ndim else int(target)
        self._entries.seek(offset)
        name_size, size, is_path, checksum, original = _ENTRY.unpack(self._entries.read(_ENTRY.size))
        name, content = self._entries.read(name_size).decode(), self._entries.read(size)
        if is_path:
            content = _read_again(Path(os.fsdecode(content)), checksum)
        group_name = "" if group == NO_GROUP else self._group_names[group]
        return Record(content, FORMATS[format], height, width, channels, label, name, group_name, original)

    def mean_moments(self, indices: np.ndarray) -> np.ndarray:
        """Averages `moments`. JPEGs were measured small, so a sample read large corrects for fine detail."""
        total = self.rows["moments"][indices].sum(0, dtype=np.float64)
        jpegs = indices[self.rows["format"][indices] == FORMATS.index("jpeg")]
        if len(jpegs):
            sample = jpegs[np.linspace(0, len(jpegs) - 1, min(len(jpegs), _DETAIL_IMAGES)).astype(int)]
            with map_images(_detailed_moments, map(self.record, sample), lambda _: False) as detailed:
                hidden = np.reshape(list(detailed), (-1, 2, 3)) - self.rows["moments"][sample]
            total += hidden.mean(0) * len(jpegs)
        return total / len(indices)

    def _wanted(self, source: Source, exclusion: Exclusion, relabelling: Relabelling) -> Iterator[Item]:
        for item in source.items:
            self.found += 1
            if exclusion.drops(item) | relabelling.drops(item):  # `|`, so that both count their match
                self.excluded += 1
                if item.label is not None:
                    self.excluded_labels.add(item.label)
            elif item.label is None and not isinstance(item.content, InputError):
                self.unlabelled += 1
                self.first_unlabelled = self.first_unlabelled or valid_text(item.name)
            else:
                yield item


def moments(image: Image.Image) -> list[float]:
    counts = np.array(image.histogram(), np.float64).reshape(-1, 256)
    means = (_POWERS @ counts.T / (image.width * image.height)).ravel().tolist()
    return means if len(means) == 6 else [means[0]] * 3 + [means[1]] * 3


def _detailed_moments(record: Record) -> list[float]:
    return moments(record_image(record, _DETAIL_SIDE))


def _is_light(item: Item) -> bool:
    return isinstance(item.content, np.ndarray) and max(item.content.shape) <= RAW_SIDE


def _group_of(item: Item, pattern: re.Pattern[str] | None) -> str:
    if pattern is None:
        # Copies named by an earlier conversion are found again.
        return "" if not item.group or item.group.startswith(COPIES_PREFIX) else canonical(item.group)
    match = pattern.search(canonical(item.name).replace("\\", "/"))
    return ("/".join(filter(None, match.groups())) if pattern.groups else match[0]) if match else ""


def _prepare(item: Item, config: ConversionConfig, pixel_range: Range) -> _Prepared | Skipped:
    name = valid_text(item.name)
    if isinstance(item.content, InputError):
        return Skipped(name, valid_text(str(item.content)))
    try:
        content = read_image_file(item.content) if isinstance(item.content, Path) else item.content
        stored = store(content, config.max_side, pixel_range, mend=not config.source.as_released)
    except InputError as error:
        return Skipped(name, str(error))
    # A file that keeps its bytes is read again later, so the disk never holds a second copy.
    if isinstance(item.content, Path) and stored.encoded is content:
        kept, is_path, checksum = os.fsencode(item.content), True, google_crc32c.value(stored.encoded)
    else:
        kept, is_path, checksum = stored.encoded, False, 0
    original = content_digest(content) if stored.changes and not config.source.as_released else 0
    entry = _ENTRY.pack(len(name.encode()), len(kept), is_path, checksum, original) + name.encode() + kept
    thumbnail = duplicates.thumbnail(stored.preview, stored.width, stored.height)
    facts = _FACTS.pack(
        google_crc32c.value(content if isinstance(content, bytes) else stored.encoded),
        duplicates.checksum(stored.encoded, thumbnail),
        len(stored.encoded),
        stored.height,
        stored.width,
        stored.channels,
        FORMATS.index(stored.format),
        *moments(stored.preview),
    )
    return _Prepared(item, entry, facts, thumbnail, stored.changes, stored.extremes)


def _read_again(path: Path, checksum: int) -> bytes:
    try:
        content = read_image_file(path)
        if google_crc32c.value(content) != checksum:
            raise InputError("its content differs")
    except InputError as error:
        raise InputError(f"{path} changed during the conversion: {error}. Repeat the command.") from error
    return content
