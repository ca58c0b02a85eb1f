"""Finds the image and its label among a record's named features. Shared by TFRecord and OFRecord."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError, suggest
from kerastrain.records.example import Features
from kerastrain.records.framing import Readable
from kerastrain.records.images import image_format
from kerastrain.records.names import canonical, split_of_file, valid_text
from kerastrain.records.sources import arrays
from kerastrain.records.sources.packing import ExpansionError, open_packed
from kerastrain.records.sources.source import Item, Label, Tree

Value = TypeVar("Value", bytes, int)

_IMAGE_KEYS = (
    "image/encoded",
    "image",
    "encoded",
    "images",
    "image_raw",
    "img_raw",
    "image_floats",
    "image_bytes",
    "img",
)
_LABEL_KEYS = (
    "image/class/label",
    "label",
    "labels",
    "class/label",
    "class",
    "target",
    "image_class",
    "image/label",
)
_TEXT_KEYS = ("image/class/text", "class/text", "label_text", "class_name")
_NAME_KEYS = ("image/filename", "file_name", "filename", "image_name", "id")
_SHAPE_KEYS = (
    ("image/height", "height", "rows"),
    ("image/width", "width", "cols"),
    ("image/channels", "depth", "channels"),
)


@dataclass
class RecordReader:
    tree: Tree
    config: SourceConfig
    split_records: Callable[[Readable], Iterable[bytes | InputError]]
    parse: Callable[[bytes], Features]
    label_names: dict[int, str]

    def __post_init__(self) -> None:
        self._range: arrays.ValueRange | None = None
        self._has_files = False

    def items(self, names: Sequence[str]) -> Iterator[Item]:
        for file in names:
            split, keys = split_of_file(file), None
            for name, features in self._records(file):
                if isinstance(features, InputError):
                    yield Item(name, features)
                    continue
                image_key, label_key = keys = keys or self._choose_keys(features, file, split)
                content = self._content(features, image_key, name, names)
                label = self._label(features, label_key) if label_key else None
                if isinstance(label, InputError):
                    content, label = label, None
                given_name = _first(features, _NAME_KEYS, bytes)
                yield Item(_text(given_name) if given_name else name, content, label, split)

    def _records(self, file: str) -> Iterator[tuple[str, Features | InputError]]:
        index = 0
        try:
            with open_packed(self.tree.root / file) as stream:
                for content in self.split_records(stream):
                    try:
                        features = content if isinstance(content, InputError) else self.parse(content)
                    except InputError as error:
                        features = error
                    yield f"{file}#{index}", features
                    index += 1
            if not index:
                yield file, InputError("the file is empty")
        except ExpansionError:
            raise
        except InputError as error:
            yield f"{file}#{index}", InputError(f"{error}; nothing from here to the file's end can be read")

    def _choose_keys(self, features: Features, file: str, split: str | None) -> tuple[str, str | None]:
        def refuse(flag: str, given: str | None) -> InputError:
            lack = f"have no {given!r}" if given else f"have no {flag.removesuffix('_key')} under a usual key"
            return InputError(
                f"The records in {file} {lack}. Their keys are: {', '.join(sorted(features)) or 'none'}. "
                f"Name the right one with --{flag}.{suggest(given or '', features)}"
            )

        image_key = self.config.image_key or next((key for key in _IMAGE_KEYS if key in features), None)
        if image_key is None:
            encoded = [key for key in features if image_format(_first(features, [key], bytes) or b"")]
            image_key = encoded[0] if len(encoded) == 1 else None
        if image_key is None or image_key not in features:
            raise refuse("image_key", self.config.image_key)
        label_key = self.config.label_key or next((key for key in _LABEL_KEYS if key in features), None)
        if label_key not in features:
            if split != "test":  # Competitions ship their test split without labels.
                raise refuse("label_key", self.config.label_key)
            label_key = None
        return image_key, label_key

    def _label(self, features: Features, key: str) -> Label | InputError | None:
        values = list(features.get(key, ()))
        if (
            len(values) > 1
            and not isinstance(values[0], bytes)
            and sorted(values) == [0] * (len(values) - 1) + [1]
        ):
            values = [values.index(1)]
        if len(values) != 1:
            return InputError(f"{key} holds {len(values)} labels, not one")
        if isinstance(values[0], bytes):
            text = canonical(_text(values[0]))
            return (
                text if text and text.isprintable() else InputError(f"{key} holds bytes that are not a name")
            )
        if not float(values[0]).is_integer():
            return InputError(f"{key} is {values[0]}, not a whole number")
        label = int(values[0])
        if label == -1:  # TensorFlow Datasets' mark for a hidden label
            return None
        if label not in self.label_names and key in _LABEL_KEYS:
            self.label_names[label] = canonical(_text(_first(features, _TEXT_KEYS, bytes) or b""))
        return label

    def _content(
        self, features: Features, key: str, name: str, files: Sequence[str]
    ) -> bytes | np.ndarray | InputError:
        values = features.get(key)
        if not values or (isinstance(values[0], bytes) and len(values) > 1):
            return InputError(f"{key} holds {len(values or ())} images, not one")
        given = self.config.image_shape or _stored_shape(features)
        if isinstance(values[0], bytes) and _is_file(values[0], features, given):
            self._has_files = True
            return values[0]
        pixels = _numbers(values, given)
        shape = arrays.image_shape(pixels.shape, given)
        if shape is None:
            cause = f"{key} holds {pixels.size:,} values, and is neither an image file that we read"
            if given or self._has_files:
                return InputError(f"{cause} nor pixels of {f'shape {given}' if given else 'a stated shape'}")
            raise InputError(
                f"{name}: {cause} nor pixels of a stated shape. {arrays.shape_advice(pixels.size)}"
            )
        pixels = pixels.reshape(shape)
        return (
            pixels
            if pixels.dtype == np.uint8
            else self._value_range(key, given, files).to_bytes(pixels, name)
        )

    def _value_range(self, key: str, shape: tuple[int, ...], files: Sequence[str]) -> arrays.ValueRange:
        if self._range is None:
            self._range = arrays.ValueRange()
            for file in files:
                for _, features in self._records(file):
                    if not isinstance(features, InputError) and (values := features.get(key)):
                        self._range.add(_numbers(values, shape))
        return self._range


def _stored_shape(features: Features) -> tuple[int, ...]:
    height, width, channels = (max(_first(features, keys, int) or 0, 0) for keys in _SHAPE_KEYS)
    return () if not height * width else (height, width, channels) if channels else (height, width)


def _is_file(content: bytes, features: Features, shape: tuple[int, ...]) -> bool:
    if declared := _first(features, ["image/format"], bytes):
        return declared.lower() != b"raw"
    format = image_format(content)
    # Pixels can begin as a JPEG does, but will hardly end as one too.
    if format == "JPEG" and arrays.image_shape((len(content),), shape):
        return content.endswith(b"\xff\xd9")
    return format is not None


def _numbers(values: Sequence[bytes] | Sequence[float], shape: tuple[int, ...]) -> np.ndarray:
    if not isinstance(values[0], bytes):
        return np.array(values)
    # `array.tobytes()` does not record the type, but with the whole shape known the length tells it.
    count = math.prod(shape) if len(shape) == 3 else 0
    return np.frombuffer(values[0], {4 * count: "<f4", 8 * count: "<f8"}.get(len(values[0]), "u1"))


def _first(features: Features, keys: Sequence[str], kind: type[Value]) -> Value | None:
    for key in keys:
        if (values := features.get(key)) and isinstance(values[0], kind):
            return values[0]
    return None


def _text(value: bytes) -> str:
    return valid_text(value.decode("utf-8", "surrogateescape"))
