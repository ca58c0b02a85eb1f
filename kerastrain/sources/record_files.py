"""TFRecords, from other tools or our own, and OneFlow's OFRecords. Both hold named features."""

import collections
import contextlib
import itertools
import json
import math
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError, suggest
from kerastrain.records import framing, limits
from kerastrain.records.dataset import DataSet
from kerastrain.records.example import KEYS, TARGETS_KEY, Features, parse_example, parse_ofrecord
from kerastrain.records.framing import HEADER_BYTES, Readable, starts_tfrecord
from kerastrain.records.images import image_format
from kerastrain.records.manifest import MANIFEST_NAME, holds_data_set
from kerastrain.records.names import canonical, split_of_file, valid_text
from kerastrain.records.source import Item, Label
from kerastrain.sources import arrays
from kerastrain.sources.archive import one_of_each, open_packed, unpacked_head
from kerastrain.sources.classes import LabelledSource
from kerastrain.sources.nested import as_text
from kerastrain.sources.tree import Tree
from kerastrain.tasks import Numbers, Tags
from kerastrain.text import read_text

Value = TypeVar("Value", bytes, int)

_IMAGE_KEY = re.compile(r"(image/)?encoded|images?|img|(image|img)_(raw|floats|bytes)")
_LABEL_KEY = re.compile(r"(image/)?(class/)?label|labels|(image_)?class|target")
_TEXT_KEYS = ("image/class/text", "class/text", "label_text", "class_name")
_NAME_KEYS = ("image/filename", "file_name", "filename", "image_name", "id")
_SHAPE_KEYS = (
    ("image/height", "height", "rows"),
    ("image/width", "width", "cols"),
    ("image/channels", "depth", "channels"),
)
_NAMED = re.compile(r"(\.tfrec(ords?)?|-\d{2,}-of-\d{2,})(\.gz)?$", re.IGNORECASE)
_NUMBERED = re.compile(r"(.*-)(\d{2,5})(-of-(\d{2,5})\D*)")


def read_tfrecords(tree: Tree, names: list[str], config: SourceConfig) -> LabelledSource:
    source = LabelledSource("tfrecord", (), list(tree.paths(names)))
    items = _Reader(tree, names, config, source, framing.read_tfrecords, parse_example).items()
    source.items = itertools.chain(() if tree.single or config.tables else missing_shards(names), items)
    folder, key = (tree.root / names[0]).parent, config.label_key or "label"
    if holds_data_set(folder):
        manifest = DataSet.open(folder).manifest
        source.class_names, source.total = manifest.classes, None if tree.single else manifest.num_examples
        source.paths = [*source.paths, folder / MANIFEST_NAME]
        if isinstance(manifest.task.targets, Tags | Numbers):
            source.outputs = manifest.task.targets
    # TensorFlow Datasets has a list of the classes, or in some versions names them in its description.
    source.name_classes([folder / f"{posixpath.basename(key)}.labels.txt"], config)
    with contextlib.suppress(InputError, ValueError, LookupError, TypeError):
        label = json.loads(read_text(folder / "features.json"))["featuresDict"]["features"][key]
        source.class_names = source.class_names or tuple(map(str, label["classLabel"]["names"]))
        source.paths = [*source.paths, folder / "features.json"]
    return source


def read_ofrecords(tree: Tree, names: list[str], config: SourceConfig) -> LabelledSource:
    # A part that is damaged at its start is reported too.
    names = one_of_each([*names, *(name for name in tree.others if re.search(r"(^|/)part-\d+$", name))])
    source = LabelledSource("ofrecord", (), tree.paths(names))
    source.items = _Reader(tree, names, config, source, framing.read_ofrecords, parse_ofrecord).items()
    return source


def ofrecord_files(tree: Tree) -> list[str]:
    """Finds them by a likely length and the tag of the message's first field, as they have no header."""

    def starts_ofrecord(name: str) -> bool:
        head = unpacked_head(tree.root / name, 12)
        length = int.from_bytes(head[:8], "little")
        return head[8:9] == b"\x0a" and 0 < length <= limits.MAX_RECORD_BYTES and not starts_tfrecord(head)

    return list(filter(starts_ofrecord, tree.others))


def tfrecord_files(tree: Tree) -> list[str]:
    """Finds them by content, or by name so that a damaged shard is reported. Skips TensorBoard's logs."""

    def is_shard(name: str) -> bool:
        return bool(_NAMED.search(name)) or starts_tfrecord(unpacked_head(tree.root / name, HEADER_BYTES))

    return one_of_each([name for name in tree.others if "tfevents" not in name and is_shard(name)])


def missing_shards(names: list[str]) -> Iterator[Item]:
    series = collections.defaultdict(set)
    for match in filter(None, map(_NUMBERED.fullmatch, names)):
        series[match[1], match[3], len(match[2]), int(match[4])].add(int(match[2]))
    for (start, end, digits, count), present in series.items():
        first = 1 if count in present else 0
        for number in sorted(set(range(first, first + count)) - present):
            yield Item(f"{start}{number:0{digits}d}{end}", InputError("the shard is missing"))


@dataclass
class _Reader:
    """Makes an item of each record in `files`, and tells `source` the names of the labels."""

    tree: Tree
    files: list[str]
    config: SourceConfig
    source: LabelledSource
    split_records: Callable[[Readable], Iterable[bytes | InputError]]
    parse: Callable[[bytes], Features]
    _range: arrays.ValueRange | None = None
    _has_files: bool = False

    def items(self) -> Iterator[Item]:
        for file in self.files:
            split, keys = split_of_file(file), None
            for name, features in self._records(file):
                if isinstance(features, InputError):
                    yield Item(name, features)
                    continue
                image_key, label_key = keys = keys or self._choose_keys(features, file, split)
                content = self._content(features, image_key, name)
                label = self._label(features, label_key) if label_key else None
                if isinstance(label, InputError):
                    content, label = label, None
                given_name = _first(features, _NAME_KEYS, bytes)
                group = _text(_first(features, [KEYS["group"]], bytes) or b"") or None
                yield Item(_text(given_name) if given_name else name, content, label, split, group)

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
        except limits.ExpansionError:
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

        image_key = self.config.image_key or _usual_key(_IMAGE_KEY, features)
        if image_key is None:
            encoded = [key for key in features if image_format(_first(features, [key], bytes) or b"")]
            image_key = encoded[0] if len(encoded) == 1 else None
        if image_key is None or image_key not in features:
            raise refuse("image_key", self.config.image_key)
        if self.source.outputs:
            return image_key, TARGETS_KEY
        if TARGETS_KEY in features:
            raise InputError(
                f"{file} holds tags or numbers that its {MANIFEST_NAME} names. Keep the two together."
            )
        label_key = self.config.label_key or _usual_key(_LABEL_KEY, features)
        if label_key not in features:
            if split != "test":  # Competitions ship their test split without labels.
                raise refuse("label_key", self.config.label_key)
            label_key = None
        return image_key, label_key

    def _label(self, features: Features, key: str) -> Label | InputError | None:
        values = list(features.get(key, ()))
        if (outputs := self.source.outputs) and len(values) == len(outputs.classes):
            return tuple(zip(outputs.classes, values, strict=True))
        if self.config.task == "multi_label" or (self.config.task == "regression" and len(values) == 1):
            texts = [canonical(_text(x)) if isinstance(x, bytes) else as_text(x) for x in values]
            return texts[0] if len(texts) == 1 else as_text(texts)
        if len(values) > 1 and values.count(1) == 1 and values.count(0) == len(values) - 1:
            values = [values.index(1)]
        if len(values) != 1:
            return InputError(f"{key} holds {len(values)} labels, not one; for tags, pass --task=multi_label")
        if isinstance(values[0], bytes):
            text = canonical(_text(values[0]))
            return (
                text if text and text.isprintable() else InputError(f"{key} holds bytes that are not a name")
            )
        if not float(values[0]).is_integer():
            return InputError(
                f"{key} is {values[0]}, not a whole number; for numbers, pass --task=regression"
            )
        label = int(values[0])
        if label == -1:  # TensorFlow Datasets' mark for a hidden label
            return None
        name = canonical(_text(_first(features, _TEXT_KEYS, bytes) or b""))
        if name and _LABEL_KEY.fullmatch(key):
            earlier = self.source.label_names.setdefault(label, name)
            if earlier != name and not self.config.label_key:
                raise InputError(
                    f"The records call the label {label} both {earlier!r} and {name!r}. Pass --label_key="
                    f"{next(filter(features.get, _TEXT_KEYS))} for names, or --label_key={key} for numbers."
                )
        return label

    def _content(self, features: Features, key: str, name: str) -> bytes | np.ndarray | InputError:
        values = features.get(key)
        if not values or (isinstance(values[0], bytes) and len(values) > 1):
            return InputError(f"{key} holds {len(values or ())} images, not one")
        given = self._shape(features)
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
        if len(given) == 2 and isinstance(values[0], bytes) and shape[2] in (2, 4):
            self.source.warn(
                f"{key} has {shape[2]} bytes for each pixel and no stated depth, so they are read as "
                f"channels. If they are one {8 * shape[2]}-bit grey value, pass "
                f"--image_shape={given[0]},{given[1]},1."
            )
        pixels = pixels.reshape(shape)
        return pixels if pixels.dtype == np.uint8 else self._value_range(key).to_bytes(pixels, name)

    def _shape(self, features: Features) -> tuple[int, ...]:
        return self.config.image_shape or _stored_shape(features)

    def _value_range(self, key: str) -> arrays.ValueRange:
        if self._range is None:
            self._range = arrays.ValueRange()
            for file in self.files:
                for _, features in self._records(file):
                    if not isinstance(features, InputError) and (values := features.get(key)):
                        self._range.add(_numbers(values, self._shape(features)))
        return self._range


def _usual_key(pattern: re.Pattern[str], features: Features) -> str | None:
    """Prefers ImageNet's `image/...`, and then `label` to `class` and `image` to `image_raw`."""
    keys = sorted(filter(pattern.fullmatch, features))
    return min(
        keys, key=lambda key: (not key.startswith("image/"), "label" not in key, len(key)), default=None
    )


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
    types = {2 * count: "<u2", 4 * count: "<f4", 8 * count: "<f8"}
    return np.frombuffer(values[0], types.get(len(values[0]), "u1"))


def _first(features: Features, keys: Sequence[str], kind: type[Value]) -> Value | None:
    for key in keys:
        if (values := features.get(key)) and isinstance(values[0], kind):
            return values[0]
    return None


def _text(value: bytes) -> str:
    return valid_text(value.decode("utf-8", "surrogateescape"))
