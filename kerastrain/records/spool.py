"""Conversion's first pass: each image decoded once and kept on disk, until the order is known."""

import collections
import contextlib
import functools
import itertools
import os
import re
import struct
import tempfile
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import google_crc32c
import numpy as np
from PIL import Image

from kerastrain.config.data import ConversionConfig
from kerastrain.errors import InputError
from kerastrain.parallel import has_workers, ordered_map, spread
from kerastrain.progress import progress
from kerastrain.records import duplicates, twins
from kerastrain.records.depth import Range, RangeChoice, Spread
from kerastrain.records.encoding import RAW_SIDE, Encoded, record_image
from kerastrain.records.example import Record, content_digest
from kerastrain.records.groups import COPIES_PREFIX
from kerastrain.records.images import content_or_fault, read_image_file
from kerastrain.records.manifest import SPLITS, Skipped
from kerastrain.records.names import canonical, valid_text
from kerastrain.records.source import Item, Label, Source
from kerastrain.runtime import cores

# Encodes an image file's bytes or its pixels, given --max_side and the range of 16-bit samples.
Store = Callable[[bytes | np.ndarray, int | None, Range], Encoded]
# An image's name, its content or why it has none, and its path if it is a file.
_Read = tuple[str, bytes | np.ndarray | InputError, bytes]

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
_MAX_THREADS = 16
_IMAGES_PER_THREAD, _IMAGES_PER_WORKER = 8, 32  # at a time; sending a part costs as much as a few images
_POWERS = np.stack([np.linspace(0, 1, 256), np.linspace(0, 1, 256) ** 2])


@dataclass(frozen=True)
class _Prepared:
    entry: bytes
    facts: bytes
    thumbnail: bytes
    signature: bytes
    changes: tuple[str, ...]
    extremes: Spread | None


class Spool:
    """Holds a source's images in temporary files, and a row of facts about each in memory."""

    def __init__(self, entries: IO[bytes], thumbnails: IO[bytes], signatures: IO[bytes]) -> None:
        self._entries, self.thumbnails, self._signatures = entries, thumbnails, signatures
        self.rows = np.empty(0, ROW)
        self.labels: dict[Label, int] = {}  # numbered as they appear, which is what `rows` holds
        self.groups: dict[str, int] = {}  # likewise
        self._group_names: list[str] = []
        self.changed: collections.Counter[str] = collections.Counter()
        self.skipped: list[Skipped] = []
        self.found = self.unlabelled = 0
        self.first_unlabelled = ""

    @classmethod
    @contextlib.contextmanager
    def within(cls, folder: Path) -> Iterator["Spool"]:
        with contextlib.ExitStack() as files:
            yield cls(*(files.enter_context(tempfile.TemporaryFile(dir=folder)) for _ in range(3)))

    def fill(self, source: Source, config: ConversionConfig, store: Store) -> None:
        rows, offset = bytearray(), 0
        self.depth = RangeChoice(config, source.pixel_range)
        prepare = functools.partial(
            _prepare_all, store=store, max_side=config.max_side, pixel_range=self.depth.value
        )
        pattern = re.compile(config.group_pattern) if config.group_pattern else None
        with (
            progress("Reading images", source.total) as advance,
            contextlib.closing(_each(prepare, self._wanted(source))) as results,
            warnings.catch_warnings(),
        ):
            # Pillow warns of odd metadata and large photos without naming the file.
            warnings.filterwarnings("ignore", module=r"PIL\.")
            shown = 0
            for item, result in results:
                advance(self.found - shown)
                shown = self.found
                if isinstance(result, Skipped):
                    self.skipped.append(result)
                    continue
                assert item.label is not None
                label = self.labels.setdefault(item.label, len(self.labels))
                split = SPLITS.index(item.split or "train")
                group = _group_of(item, pattern)
                rows += _PLACE.pack(offset, label, split, self.group_number(group)) + result.facts
                if result.extremes:
                    self.depth.note(result.extremes)
                offset += self._entries.write(result.entry)
                self.thumbnails.write(result.thumbnail)
                self._signatures.write(result.signature)
                for change in result.changes:
                    self.changed[change] += 1
        self.depth.settle()
        self.rows = np.frombuffer(rows, ROW)

    def signatures(self) -> np.ndarray:
        """Maps the file that holds each image's `twins.signature`."""
        self._signatures.flush()
        return np.memmap(self._signatures, np.uint8, "r", shape=(len(self.rows), twins.SIGNATURE_BYTES))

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
            detailed = ordered_map(_detailed_moments, map(self.record, sample), threads=2, ahead=4)
            hidden = np.reshape(list(detailed), (-1, 2, 3)) - self.rows["moments"][sample]
            total += hidden.mean(0) * len(jpegs)
        return total / len(indices)

    def _wanted(self, source: Source) -> Iterator[Item]:
        for item in source.items:
            self.found += 1
            if item.label is None and not isinstance(item.content, InputError):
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


def _each(
    prepare: Callable[[Iterable[_Read]], list[_Prepared | Skipped]], items: Iterator[Item]
) -> Generator[tuple[Item, _Prepared | Skipped], None, None]:
    """Prepares the images in order. Threads will do, since decoders release the interpreter's lock."""
    for item in items:
        yield item, prepare([_read(item)])[0]
        # Handing a small array to a thread costs more than its work.
        if not isinstance(item.content, np.ndarray) or max(item.content.shape) > RAW_SIDE:
            break
    size = _IMAGES_PER_WORKER if has_workers() else _IMAGES_PER_THREAD
    jobs = iter(lambda: list(itertools.islice(items, size)), [])
    threads = min(cores(), _MAX_THREADS)
    for job, results in spread(prepare, jobs, read=lambda job: list(map(_read, job)), threads=threads):
        yield from zip(job, results, strict=True)


def _group_of(item: Item, pattern: re.Pattern[str] | None) -> str:
    if pattern is None:
        # Copies named by an earlier conversion are found again.
        return "" if not item.group or item.group.startswith(COPIES_PREFIX) else canonical(item.group)
    match = pattern.search(canonical(item.name).replace("\\", "/"))
    return ("/".join(filter(None, match.groups())) if pattern.groups else match[0]) if match else ""


def _read(item: Item) -> _Read:
    if isinstance(item.content, Path):
        return valid_text(item.name), content_or_fault(item.content), os.fsencode(item.content)
    return valid_text(item.name), item.content, b""


def _prepare_all(images: Iterable[_Read], **settings: Any) -> list[_Prepared | Skipped]:
    return [_prepare(image, **settings) for image in images]


def _prepare(image: _Read, store: Store, max_side: int | None, pixel_range: Range) -> _Prepared | Skipped:
    name, content, path = image
    if isinstance(content, InputError):
        return Skipped(name, valid_text(str(content)))
    try:
        stored = store(content, max_side, pixel_range)
    except InputError as error:
        return Skipped(name, str(error))
    # A file that keeps its bytes is read again later, so the disk never holds a second copy.
    if path and stored.encoded is content:
        kept, is_path, checksum = path, True, google_crc32c.value(stored.encoded)
    else:
        kept, is_path, checksum = stored.encoded, False, 0
    original = content_digest(content) if stored.changes else 0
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
    signature = twins.signature(stored.preview, stored.width, stored.height, thumbnail)
    return _Prepared(entry, facts, thumbnail, signature, stored.changes, stored.extremes)


def _read_again(path: Path, checksum: int) -> bytes:
    try:
        content = read_image_file(path)
        if google_crc32c.value(content) != checksum:
            raise InputError("its content differs")
    except InputError as error:
        raise InputError(f"{path} changed during the conversion: {error}. Repeat the command.") from error
    return content
