import io

import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from kerastrain.errors import InputError
from kerastrain.records import framing
from kerastrain.records.example import Record, parse_example, parse_ofrecord, parse_record, serialise_record

contents = st.lists(st.binary(max_size=60), min_size=1, max_size=5)


def read(content):
    for record in framing.read_tfrecords(io.BytesIO(content)):
        if isinstance(record, InputError):
            raise record
        yield record


def test_frames_are_those_that_tensorflow_writes(tmp_path):
    records = [b"", b"one", bytes(range(256)) * 9]
    with tf.io.TFRecordWriter(str(tmp_path / "file")) as writer:
        for record in records:
            writer.write(record)
    assert (tmp_path / "file").read_bytes() == b"".join(map(framing.frame, records))


@given(contents)
def test_frames_round_trip(records):
    assert list(read(b"".join(map(framing.frame, records)))) == records


@given(contents, st.data())
def test_any_changed_byte_is_noticed(records, draw):
    content = bytearray(b"".join(map(framing.frame, records)))
    content[draw.draw(st.integers(0, len(content) - 1))] ^= draw.draw(st.integers(1, 255))
    with pytest.raises(InputError):
        list(read(bytes(content)))


@given(st.binary(max_size=60), st.data())
def test_any_cut_is_noticed(record, draw):
    content = framing.frame(record)
    with pytest.raises(InputError, match="cut short"):
        list(read(content[: draw.draw(st.integers(1, len(content) - 1))]))


def test_a_false_length_is_refused_before_reading():
    with pytest.raises(InputError, match="above the limit"):
        list(framing.read_ofrecords(io.BytesIO((1 << 60).to_bytes(8, "little") + b"x")))


sides = st.integers(0, 2**40)


@given(st.builds(Record, st.binary(), st.just("raw"), sides, sides, sides, sides, st.text()), st.text())
def test_records_round_trip_and_are_tensorflow_examples(record, class_name):
    content = serialise_record(record, class_name)
    assert parse_record(content) == record
    features = tf.train.Example.FromString(content).features.feature
    assert features["image/class/label"].int64_list.value == [record.label]
    assert features["image/class/text"].bytes_list.value == [class_name.encode()]


@pytest.mark.parametrize("parse", [parse_example, parse_ofrecord])
@given(content=st.binary(max_size=40))
def test_noise_gives_features_or_our_own_error(parse, content):
    try:
        features = parse(content)
    except InputError:
        return
    assert all(isinstance(key, str) for key in features)
