"""The schema of our records, and parsers of `tf.train.Example` and OFRecord that need no TensorFlow."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from kerastrain.errors import InputError

# The feature that holds each field of a record. Their order is part of the stored bytes.
KEYS = {
    "encoded": "image/encoded",
    "format": "image/format",
    "class_name": "image/class/text",
    "filename": "image/filename",
    "height": "image/height",
    "width": "image/width",
    "channels": "image/channels",
    "label": "image/class/label",
    "group": "image/group",
    "original": "image/original_digest",
}
# In place of the label and the class's name, where a task has a number for each output. NaN is not known.
TARGETS_KEY = "image/targets"
_STORED_ONLY_WHEN_SET = ("group", "original")

Features = dict[str, Sequence[Any]]
_Field = descriptor_pb2.FieldDescriptorProto


def _declare(package: str, kinds: Sequence[int]) -> tuple[Any, Any]:
    """Returns a map of features, and a message that wraps one. `kinds` are the list types by field number."""
    file = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package, syntax="proto3")

    def nest(owner: Any, name: str, number: int, kind: str, **more: Any) -> None:
        owner.field.add(name=name, number=number, type=_Field.TYPE_MESSAGE, type_name=kind, **more)

    feature = file.message_type.add(name="Feature")
    feature.oneof_decl.add(name="kind")
    for number, kind in enumerate(kinds, 1):
        values = file.message_type.add(name=f"List{number}")
        values.field.add(name="value", number=1, type=kind, label=_Field.LABEL_REPEATED)
        nest(feature, f"list{number}", number, f"List{number}", oneof_index=0)
    # On the wire a map is a list of entries. As a list it keeps its order, so equal input gives equal bytes.
    entry = file.message_type.add(name="Entry")
    entry.field.add(name="key", number=1, type=_Field.TYPE_STRING)
    nest(entry, "value", 2, "Feature")
    nest(file.message_type.add(name="Features"), "entries", 1, "Entry", label=_Field.LABEL_REPEATED)
    nest(file.message_type.add(name="Example"), "features", 1, "Features")
    pool = descriptor_pool.DescriptorPool()  # our own, so that nothing clashes with TensorFlow's
    pool.Add(file)
    return (
        message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{package}.Features")),
        message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{package}.Example")),
    )


_, _Example = _declare("example", [_Field.TYPE_BYTES, _Field.TYPE_FLOAT, _Field.TYPE_INT64])
_OFRecord, _ = _declare(
    "ofrecord",
    [_Field.TYPE_BYTES, _Field.TYPE_FLOAT, _Field.TYPE_DOUBLE, _Field.TYPE_INT32, _Field.TYPE_INT64],
)


def parse_example(content: bytes) -> Features:
    try:
        return _features(_Example.FromString(content).features)
    except (DecodeError, UnicodeError) as error:
        raise InputError("the record is not a tf.train.Example") from error


def parse_ofrecord(content: bytes) -> Features:
    try:
        return _features(_OFRecord.FromString(content))
    except (DecodeError, UnicodeError) as error:
        raise InputError("the record is not an OFRecord message") from error


def _features(message: Any) -> Features:
    return {
        entry.key: getattr(entry.value, kind).value
        for entry in message.entries
        if (kind := entry.value.WhichOneof("kind"))
    }


@dataclass(frozen=True)
class Record:
    """One example of a data set."""

    encoded: bytes
    format: str  # jpeg, png, or raw for uint8 HWC
    height: int
    width: int
    channels: int
    label: int | tuple[float, ...]
    filename: str
    group: str = ""  # shared by the images that no split or fold may divide
    original: int = 0  # the digest of the source's file, if conversion changed the picture or its encoding

    @property
    def digest(self) -> int:
        """The `content_digest` of the stored image."""
        if self.format != "raw":
            return content_digest(self.encoded)
        return _pixels_digest((self.height, self.width, self.channels), self.encoded)


def content_digest(content: bytes | np.ndarray) -> int:
    """63 bits of the SHA-256 of a file's bytes, or of uint8 `[H, W, C]` pixels with their shape."""
    if isinstance(content, np.ndarray):
        return _pixels_digest(content.shape, content.tobytes())
    return int.from_bytes(hashlib.sha256(content).digest()[:8]) >> 1


def _pixels_digest(shape: tuple[int, ...], pixels: bytes) -> int:
    return content_digest(b"%dx%dx%d " % shape + pixels)


def serialise_record(record: Record, class_name: str = "") -> bytes:
    example = _Example()
    add = example.features.entries.add
    for field, key in KEYS.items():
        value = class_name if field == "class_name" else getattr(record, field)
        if not value and field in _STORED_ONLY_WHEN_SET:
            continue
        if isinstance(record.label, tuple) and field in ("label", "class_name"):
            if field == "label":
                add(key=TARGETS_KEY).value.list2.value.extend(record.label)
        elif isinstance(value, int):
            add(key=key).value.list3.value.append(value)
        else:
            add(key=key).value.list1.value.append(value.encode() if isinstance(value, str) else value)
    return example.SerializeToString()


def parse_record(content: bytes) -> Record:
    features = parse_example(content)
    try:
        values = {
            field: features[KEYS[field]][0].decode() if kind is str else features[KEYS[field]][0]
            for field, kind in Record.__annotations__.items()
            if KEYS[field] in features
        }
        if TARGETS_KEY in features:
            values["label"] = tuple(features[TARGETS_KEY])
        return Record(**values)
    except (LookupError, AttributeError, TypeError, UnicodeError) as error:
        raise InputError("a record lacks the features that conversion writes") from error
