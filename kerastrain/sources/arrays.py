"""Unencoded pixels of any type and layout, and the `.npz` files that hold them. Nothing is unpickled."""

import contextlib
import math
import re
import tokenize
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError, suggest
from kerastrain.records import limits
from kerastrain.records.listing import first_zip_member
from kerastrain.records.names import canonical, split_in, split_of_file
from kerastrain.records.source import Item, Label
from kerastrain.sources.archive import ZIP_ERRORS
from kerastrain.sources.cells import DEFAULT_NAME
from kerastrain.sources.classes import LabelledSource
from kerastrain.sources.tree import Tree
from kerastrain.tasks import Numbers, Tags

# Tried in order. Stored floats do not say which of these they mean, so all images are looked at first.
_RANGES = ((0.0, 1.0), (-0.5, 0.5), (-1.0, 1.0), (0.0, 255.0))
_SLACK = 1e-3
_IMAGE_WORDS = re.compile(r"(?<![a-z])(x|images?|imgs?|data|pixels|features|inputs?)(?![a-z])|^arr_0$|^x")
_LABEL_WORDS = re.compile(r"(?<![a-z])(y|labels?|targets?|class)(?![a-z])|^arr_1$|^y")
_NAME_KEYS = ("classes", "class_names", "label_names", "target_names")


@dataclass
class ValueRange:
    """The least and greatest value seen, and the scale that they imply."""

    low: float = math.inf
    high: float = -math.inf

    def add(self, values: np.ndarray) -> None:
        finite = values[np.isfinite(values)]
        if finite.size:
            self.low, self.high = min(self.low, float(finite.min())), max(self.high, float(finite.max()))

    def to_bytes(self, values: np.ndarray, name: str) -> np.ndarray | InputError:
        """Raises when no scale fits the whole source; returns an error for one bad image.

        Whole numbers above 255 stay uint16, for `--pixel_range`.
        """
        if not np.isfinite(values).all():
            return InputError("its pixels hold NaN or infinity")
        if values.dtype.kind != "f":
            if self.low >= 0 and self.high < 1 << 16:
                return values.astype(np.uint16 if self.high > 255 else np.uint8)
        else:
            for low, high in _RANGES:
                if low - _SLACK <= self.low and self.high <= high + _SLACK:
                    scaled = (values.astype(np.float32) - low) * (255 / (high - low))
                    return np.rint(scaled.clip(0, 255)).astype(np.uint8)
        raise InputError(
            f"The pixels in {name} run from {self.low:g} to {self.high:g}, which is no usual range. "
            "Save them as 0..255 or 0..1, without normalisation."
        )


def image_shape(stored: tuple[int, ...], given: tuple[int, ...]) -> tuple[int, ...] | None:
    """The shape to read one image in, or None when that cannot be told or `given` does not fit."""
    size = math.prod(stored)
    if given:
        channels = given[2] if len(given) == 3 else size // (given[0] * given[1])
        if not 1 <= channels <= 4 or given[0] * given[1] * channels != size:
            return None
        return stored if len(stored) == 3 else (given[0], given[1], channels)
    if len(stored) == 2:
        return (*stored, 1)
    if len(stored) == 3 and min(stored[0], stored[2]) <= 4:
        return stored
    return None


def channels_last(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.shape[2] <= 4 else pixels.transpose(1, 2, 0)


def shape_advice(size: int) -> str:
    """Suggests a square shape. It is never assumed, since a wrong guess would scramble every picture."""
    for channels in (1, 3):
        side = math.isqrt(size // channels)
        if size and side * side * channels == size:
            return f"Give --image_shape=HEIGHT,WIDTH,CHANNELS, perhaps {side},{side},{channels}."
    return "Give --image_shape=HEIGHT,WIDTH,CHANNELS."


@dataclass(frozen=True)
class _Array:
    path: Path
    key: str
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype

    @contextlib.contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        if self.dtype.hasobject:
            raise InputError(
                f"{self.path.name}: {self.key} is a pickled array of objects, and loading a pickle can "
                "run any code. Save it as a plain array of numbers or text."
            )
        with _opened(self.path) as archive, archive.open(f"{self.key}.npy") as stream:
            yield stream

    def whole(self) -> np.ndarray:
        if math.prod(self.shape) * self.dtype.itemsize > limits.MAX_TABLE_BYTES:
            raise InputError(f"{self.path.name}: {self.key} is too large to read whole. Save it in C order.")
        with self._open() as stream:
            return np.lib.format.read_array(stream)

    def rows(self) -> Iterator[np.ndarray]:
        if self.fortran_order:
            yield from self.whole()
            return
        size = math.prod(self.shape[1:]) * self.dtype.itemsize
        with self._open() as stream:
            _header(stream)
            for _ in range(self.shape[0]):
                yield np.frombuffer(stream.read(size), self.dtype).reshape(self.shape[1:])


def read(tree: Tree, names: list[str], config: SourceConfig) -> LabelledSource:
    pairs: list[tuple[str, _Array, _Array]] = []
    listed: dict[str, tuple[str, ...]] = {}
    for name in names:
        found = _list(tree.root / name)
        pairs += [(name, images, labels) for images, labels in _pair(found, config)]
        for array in found:
            if array.key in _NAME_KEYS and array.dtype.kind in "US":
                listed[name] = tuple(map(_text, array.whole().ravel().tolist()))
    class_names = next(iter(listed.values()), ())
    if other := next((name for name in listed if listed[name] != class_names), None):
        raise InputError(f"{other} lists other classes than {next(iter(listed))}. Save both with one list.")

    task = _vector_task(config.task, pairs[0][2], class_names)

    def items() -> Iterator[Item]:
        values = ValueRange()
        for _, images, _ in pairs:
            for row in images.rows() if images.dtype != np.uint8 and images.dtype != bool else ():
                values.add(row)
        for name, images, labels in pairs:
            shape, split = _shape(images, config), split_in(images.key) or split_of_file(name)
            read = _values(labels, task) if task else _labels(labels)
            if set(read) == {-1}:  # hidden labels; beside 1, -1 is a class
                read = [None] * len(read)
            for index, (label, row) in enumerate(zip(read, images.rows(), strict=True)):
                pixels = channels_last(row.reshape(shape))
                if pixels.dtype == bool:
                    pixels = pixels * np.uint8(255)
                content = pixels if pixels.dtype == np.uint8 else values.to_bytes(pixels, name)
                yield Item(f"{name}#{images.key}/{index}", content, label, split)

    total = sum(images.shape[0] for _, images, _ in pairs)
    return LabelledSource("npz", items(), tree.paths(names), total, class_names=class_names, outputs=task)


def npz_files(tree: Tree) -> list[str]:
    def is_npz(name: str) -> bool:
        return name.lower().endswith(".npz") or (first_zip_member(tree.root / name) or b"").endswith(b".npy")

    return list(filter(is_npz, tree.others))


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except InputError:
        raise
    except (*ZIP_ERRORS, SyntaxError, TypeError, tokenize.TokenError) as error:
        raise InputError(
            f"{path.name} is damaged or is not an .npz file ({error}). Save or copy it again."
        ) from error


def _header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    major, _ = np.lib.format.read_magic(stream)
    read = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    return read(stream)


def _list(path: Path) -> list[_Array]:
    found = []
    with _opened(path) as archive:
        limits.require_expansion(sum(member.file_size for member in archive.infolist()), path)
        for name in archive.namelist():
            with archive.open(name) as stream:
                found.append(_Array(path, name.removesuffix(".npy"), *_header(stream)))
            if not name.endswith(".npy") or min(found[-1].shape, default=0) < 0:
                raise ValueError(f"{name} is not an array")
    return found


def _pair(found: list[_Array], config: SourceConfig) -> Iterator[tuple[_Array, _Array]]:
    """Matches `x_train` with `y_train`, `val_images` with `val_labels`, and so on."""
    listed = ", ".join(f"{array.key} {array.shape}" for array in found) or "nothing"
    file = found[0].path.name if found else "The .npz file"

    def choose(flag: str, given: str | None, usual: re.Pattern[str], possible: list[_Array]) -> list[_Array]:
        if given:  # One key, or the part that the splits' keys share.
            chosen = [a for a in found if a.key == given] or [
                a for a in possible if given in a.key and split_in(a.key)
            ]
        else:
            chosen = possible if len(possible) == 1 else [a for a in possible if usual.search(a.key.lower())]
        if not chosen or len({split_in(array.key) for array in chosen}) < len(chosen):
            hint = suggest(given, [array.key for array in found]) if given else ""
            raise InputError(f"{file} holds {listed}. Name the right array with --{flag}.{hint}")
        return chosen

    usable = [array for array in found if array.shape and array.key not in _NAME_KEYS]
    pictures = [
        a
        for a in usable
        if (len(a.shape) > 1 or a.dtype.hasobject) and not _LABEL_WORDS.search(a.key.lower())
    ]
    all_images = choose("image_key", config.image_key, _IMAGE_WORDS, pictures)
    for images in all_images:
        others = [a for a in usable if len(a.shape) <= 2 and a not in all_images]
        same_split = [a for a in others if split_in(a.key) == split_in(images.key)]
        labels = choose("label_key", config.label_key, _LABEL_WORDS, same_split)[0]
        if images.shape[:1] != labels.shape[:1] or not images.shape or len(labels.shape) > 2:
            raise InputError(
                f"{file} holds {listed}, but {labels.key} needs one label for each of {images.key}."
            )
        yield images, labels


def _shape(images: _Array, config: SourceConfig) -> tuple[int, ...]:
    size = math.prod(images.shape[1:])
    if images.dtype.kind not in "buif" or not 0 < size * images.dtype.itemsize <= limits.MAX_FILE_BYTES:
        raise InputError(
            f"{images.path.name}: {images.key} ({images.dtype}, shape {images.shape}) is not an "
            f"array of images of up to {limits.MAX_FILE_BYTES:,} bytes each. Check --image_key."
        )
    shape = image_shape(images.shape[1:], config.image_shape)
    if shape is None and len(images.shape) > 3:
        raise InputError(
            f"{images.path.name}: {images.key} has the shape {images.shape}, so it holds volumes, films or "
            "images of more than 4 channels. Save one slice of each, or up to 4 channels."
        )
    if shape is None:
        raise InputError(
            f"{images.path.name}: each image in {images.key} has {size:,} values. {shape_advice(size)}"
        )
    return shape


def _labels(array: _Array) -> list[Label | None]:
    labels = array.whole()
    if labels.ndim == 2 and labels.shape[1] != 1:
        if labels.dtype.kind not in "buif" or not ((labels != 0).sum(1) == 1).all():
            raise InputError(
                f"{array.path.name}: {array.key} must mark exactly one class for each image. "
                "Else set --task to multi_label or regression."
            )
        labels = (labels != 0).argmax(1)
    labels = labels.ravel()
    if labels.dtype.kind in "US":
        return [_text(label) or None for label in labels.tolist()]
    if labels.dtype.kind not in "buif" or not (np.isfinite(labels) & (labels == np.floor(labels))).all():
        raise InputError(
            f"{array.path.name}: {array.key} must hold whole numbers or names. Check --label_key, "
            "or pass --task=regression."
        )
    return [int(label) for label in labels.tolist()]


def _vector_task(name: str, labels: _Array, class_names: tuple[str, ...]) -> Tags | Numbers | None:
    """The task that --task names, if `labels` has a column of numbers for each of its outputs."""
    if labels.dtype.kind not in "buif":
        return None
    width = math.prod(labels.shape[1:])
    names = class_names if len(class_names) == width else tuple(map(str, range(width)))
    if name == "regression":
        return Numbers((DEFAULT_NAME,) if names == ("0",) else names)
    return Tags(names, lists_all=False) if name == "multi_label" and len(labels.shape) == 2 else None


def _values(array: _Array, task: Tags | Numbers) -> list[Label | None]:
    rows = array.whole().astype(np.float32).reshape(array.shape[0], -1)
    tags = isinstance(task, Tags)
    if tags:
        rows[rows == -1] = np.nan
    fits = np.isnan(rows) | (np.isin(rows, (0, 1)) if tags else np.isfinite(rows))
    if rows.shape[1] != len(task.classes) or not fits.all():
        wanted = "1, 0, or -1 for not known" if tags else "a finite number, or NaN for not known"
        raise InputError(
            f"{array.path.name}: row {fits.all(1).argmin()} of {array.key} must have {len(task.classes)} "
            f"value(s), each {wanted}. Correct it, or check --task."
        )
    return [
        None if np.isnan(row).all() else tuple(zip(task.classes, row.tolist(), strict=True)) for row in rows
    ]


def _text(value: str | bytes) -> str:
    return canonical(value.decode("utf-8", "surrogateescape") if isinstance(value, bytes) else value)
