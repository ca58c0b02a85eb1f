"""`tf.train.Example` and OneFlow's OFRecord as protobuf messages, without importing TensorFlow."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from kerastrain.errors import InputError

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
    label: int
    filename: str


_TEXT_KEYS = ("image/encoded", "image/format", "image/class/text", "image/filename")
_NUMBER_KEYS = ("image/height", "image/width", "image/channels", "image/class/label")


def serialise_record(record: Record, class_name: str) -> bytes:
    example = _Example()
    add = example.features.entries.add
    texts = record.encoded, record.format.encode(), class_name.encode(), record.filename.encode()
    for key, text in zip(_TEXT_KEYS, texts, strict=True):
        add(key=key).value.list1.value.append(text)
    numbers = record.height, record.width, record.channels, record.label
    for key, number in zip(_NUMBER_KEYS, numbers, strict=True):
        add(key=key).value.list3.value.append(number)
    return example.SerializeToString()


def parse_record(content: bytes) -> Record:
    features = parse_example(content)
    try:
        encoded, format, _, filename = (features[key][0] for key in _TEXT_KEYS)
        height, width, channels, label = (features[key][0] for key in _NUMBER_KEYS)
        return Record(encoded, format.decode(), height, width, channels, label, filename.decode())
    except (LookupError, AttributeError, UnicodeError) as error:
        raise InputError("a record lacks the features that conversion writes") from error
