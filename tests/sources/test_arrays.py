"""IDX, CIFAR and .npz."""

import gzip
import io
import lzma
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError
from kerastrain.records import limits
from kerastrain.records.images import from_pixels
from kerastrain.sources.opening import open_source
from kerastrain.sources.tree import Tree
from tests.records.making import convert, idx, labels, picture, pixels, placed, put, warnings

GREY = np.stack([picture(n, 6, 5, 1)[..., 0] for n in range(4)])
COLOUR = np.stack([picture(n, 32, 32) for n in range(4)])
LABELS = np.array([1, 0, 2, 1])


def cifar(*label_columns):
    return (
        np.column_stack([*label_columns, COLOUR.transpose(0, 3, 1, 2).reshape(4, -1)]).astype("u1").tobytes()
    )


def npz(save=np.savez, **content):
    file = io.BytesIO()
    save(file, **content)
    return file.getvalue()


def items(folder, files, **flags):
    return list(open_source(Tree.at(put(folder, files)), SourceConfig(**flags)).items)


@pytest.mark.parametrize("packed", [False, True])
def test_idx(tmp_path, packed):
    files = {
        "train-images-idx3-ubyte": idx(GREY, packed),
        "train-labels-idx1-ubyte": idx(LABELS, packed),
        "t10k-images.idx3-ubyte": idx(GREY[:1], packed),
        "t10k-labels.idx1-ubyte": idx(LABELS[:1], packed),
    }
    source = put(tmp_path / "in", {**files, "classes.txt": "zero\r\none\r\ntwo\r\n"})
    data = convert(source)
    assert placed(data)["train-images-idx3-ubyte#2"] == ("train", "two")
    assert placed(data)["t10k-images.idx3-ubyte#0"] == ("test", "one")
    np.testing.assert_array_equal(pixels(data)["train-images-idx3-ubyte#3"][..., 0], GREY[3])
    assert (data.manifest.channels, data.manifest.raw_shape) == (1, (6, 5, 1))
    assert convert(source / "train-images-idx3-ubyte").manifest.num_examples == 4


def test_idx_beside_its_unpacked_copy_counts_once(tmp_path):
    files = {"train-images": idx(GREY), "train-labels": idx(LABELS)}
    assert (
        len(items(tmp_path, {**files, **{f"{name}.gz": gzip.compress(c) for name, c in files.items()}})) == 4
    )


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train-images": idx(GREY)}, "other half is missing"),
        ({"train-images": idx(GREY), "train-labels": idx(LABELS[:3])}, "4 images, but train-labels has 3"),
        (
            {"train-images": idx(GREY)[:-1], "train-labels": idx(LABELS)},
            "train-images: it is cut short after 3",
        ),
        ({"train-images": idx(GREY, True)[:-9], "train-labels": idx(LABELS)}, "train-images: .*cut short"),
        ({"train-images-idx3-ubyte": b"", "train-labels-idx1-ubyte": idx(LABELS)}, "header is damaged"),
    ],
)
def test_damaged_idx(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        items(tmp_path, files)


def test_packed_files_have_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ALWAYS_UNPACKED_BYTES", 1 << 20)
    with pytest.raises(InputError, match="unpacks to more than"):
        items(tmp_path, {"images": idx(np.zeros((2, 1024, 1024)), True), "labels": idx(LABELS[:2])})


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress), (".xz", lzma.compress)])
def test_cifar10(tmp_path, suffix, pack):
    files = {f"{name}.bin{suffix}": pack(cifar(LABELS)) for name in ("data_batch_1", "test_batch")}
    data = convert(put(tmp_path / "in", {**files, "batches.meta.txt": "plane\ncar\nbird\n\n"}))
    assert placed(data)[f"test_batch.bin{suffix}#2"] == ("test", "bird")
    np.testing.assert_array_equal(pixels(data)[f"data_batch_1.bin{suffix}#1"], COLOUR[1])


def test_cifar100_has_fine_and_coarse_labels(tmp_path):
    files = {"train.bin": cifar(LABELS, [99, 50, 0, 7])}
    assert [item.label for item in items(tmp_path, files)] == [99, 50, 0, 7]
    coarse = items(tmp_path, files, label_key="coarse_label")
    assert [item.label for item in coarse] == [1, 0, 2, 1]
    np.testing.assert_array_equal([item.content for item in coarse], COLOUR)


def test_pickled_cifar_names_the_binary_version(tmp_path):
    with pytest.raises(InputError, match=r"pickle.*cifar-10-binary\.tar\.gz"):
        items(tmp_path, {"cifar-10-batches-py/data_batch_1": pickle.dumps({"data": []}, 2)})


FORMS = {
    "x and y": ({"x": COLOUR, "y": LABELS}, {}),
    "unnamed": ({"arr_0": COLOUR, "arr_1": LABELS}, {}),
    "column of labels": ({"images": COLOUR, "labels": LABELS[:, None]}, {}),
    "one-hot": ({"X": COLOUR, "Y": np.eye(3)[LABELS]}, {}),
    "channels first": ({"x": COLOUR.transpose(0, 3, 1, 2).copy(), "y": LABELS}, {}),
    "fortran order": ({"x": np.asfortranarray(COLOUR), "y": LABELS}, {}),
    "floats": ({"x": COLOUR / 255, "y": LABELS * 1.0}, {}),
    "centred floats": ({"x": np.float32(COLOUR / 127.5 - 1), "y": LABELS}, {}),
    "wide integers": ({"x": COLOUR.astype(">i8"), "y": LABELS}, {}),
    "16 bits": ({"x": COLOUR.astype("u2") * 257, "y": LABELS}, {}),
    "flat": ({"x": COLOUR.reshape(4, -1), "y": LABELS}, {"image_shape": "32,32,3"}),
    "keys given": (
        {"a": COLOUR, "b": GREY, "c": LABELS, "d": LABELS * 0},
        {"image_key": "a", "label_key": "c"},
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_npz_forms(tmp_path, form):
    content, flags = FORMS[form]
    found = items(tmp_path, {"a.npz": npz(**content)}, **flags)
    np.testing.assert_array_equal([np.asarray(from_pixels(item.content).image) for item in found], COLOUR)
    assert [item.label for item in found] == LABELS.tolist()


def test_npz_splits_and_names(tmp_path):
    content = npz(
        np.savez_compressed, x_train=GREY, y_train=LABELS, x_test=GREY[:1], y_test=[2], classes=list("cba")
    )
    data = convert(put(tmp_path, {"a.npz": content}) / "a.npz")
    assert data.manifest.classes == ("c", "b", "a")
    assert placed(data)["a.npz#x_test/0"] == ("test", "a")


def test_npz_files_that_list_other_classes_are_refused(tmp_path):
    orders = {"train.npz": "abc", "val.npz": "cab"}
    files = {name: npz(x=GREY, y=LABELS, classes=list(order)) for name, order in orders.items()}
    with pytest.raises(InputError, match=r"val\.npz lists other classes than train\.npz"):
        items(tmp_path, files)


@pytest.mark.parametrize(
    ("names", "classes"), [({}, ("1", "2", "3")), ({"classes.txt": "a\nb\nc"}, ("a", "b", "c"))]
)
def test_labels_from_one_leave_no_empty_class(tmp_path, names, classes):
    data = convert(put(tmp_path / "in", {"a.npz": npz(x=GREY, y=LABELS + 1), **names}))
    assert (data.manifest.classes, data.manifest.splits["train"].class_counts) == (classes, (1, 2, 1))
    assert labels(data)["a.npz#x/1"] == classes[0]
    assert ("they now start at 0" if names else "they are now 0 to 2") in warnings(data)


def test_a_list_numbered_from_one_keeps_its_numbers_when_the_last_class_is_absent(tmp_path):
    files = {"a.npz": npz(x=GREY, y=[1, 2, 2, 1]), "classes.txt": "1:a\n2:b\n3:c\n"}
    found = labels(convert(put(tmp_path / "in", files)))
    assert [found[f"a.npz#x/{n}"] for n in range(4)] == ["a", "b", "b", "a"]


def test_minus_one_hides_a_whole_splits_labels_but_is_a_class_beside_one(tmp_path):
    content = npz(x_train=GREY, y_train=[1, -1, -1, 1], x_test=GREY, y_test=[-1] * 4)
    assert [item.label for item in items(tmp_path, {"a.npz": content})] == [1, -1, -1, 1, *[None] * 4]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"x": GREY, "y": np.array(["a", 1, None, 2], object)}, "pickle"),
        ({"x": GREY, "y": LABELS[:3]}, "one label for each"),
        ({"x": GREY, "y": LABELS / 2}, "whole numbers"),
        ({"x": GREY / 10 - 3, "y": LABELS}, "no usual range"),
        ({"x": np.zeros((4, 784), "u1"), "y": LABELS}, "--image_shape.*28,28,1"),
        ({"a": GREY, "b": COLOUR, "y": LABELS}, "--image_key"),
    ],
)
def test_npz_that_needs_help(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        items(tmp_path, {"a.npz": npz(**content)})


@settings(max_examples=25)
@given(arrays("u1", st.tuples(st.integers(1, 4), st.integers(1, 7), st.integers(1, 7))), st.booleans())
def test_idx_and_npz_round_trip(tmp_path_factory, images, packed):
    numbers = images[:, 0, 0]
    for files in (
        {"images": idx(images, packed), "labels": idx(numbers)},
        {"a.npz": npz(x=images, y=numbers)},
    ):
        found = items(tmp_path_factory.mktemp("arrays"), files)
        np.testing.assert_array_equal([item.content[..., 0] for item in found], images)
        assert [item.label for item in found] == numbers.tolist()


@pytest.mark.parametrize(
    "files",
    [
        {"images": idx(GREY), "labels": idx(LABELS)},
        {"labels": idx(LABELS), "images": idx(GREY)},
        {"images": idx(GREY, True), "labels": idx(LABELS)},
        {"data_batch_1.bin": cifar(LABELS)},
        {"a.npz": npz(x=GREY, y=LABELS)},
        {"a.npz": npz(np.savez_compressed, x=GREY, y=LABELS)},
    ],
    ids=["idx images", "idx labels", "idx gzip", "cifar", "npz", "compressed npz"],
)
@settings(max_examples=60)
@given(draw=st.data())
def test_damage_gives_every_image_or_our_own_error(tmp_path_factory, files, draw):
    name, content = next(iter(files.items()))
    position = draw.draw(st.integers(0, min(len(content), 800) - 1))
    changed = content[:position] + draw.draw(st.binary(min_size=1, max_size=1)) + content[position + 1 :]
    damaged = draw.draw(st.sampled_from([changed, content[:position]]))
    try:
        found = items(tmp_path_factory.mktemp("damage"), {**files, name: damaged})
    except InputError:
        return
    assert len(found) == 4


def test_a_class_list_in_a_code_page(tmp_path):
    names = ("кошка", "собака")
    files = {"train-images": idx(GREY), "train-labels": idx(np.arange(4) % 2)}
    source = put(tmp_path / "in", {**files, "classes.txt": "\n".join(names).encode("cp1251")})
    guessed = convert(source)
    assert guessed.manifest.classes == names
    assert "classes.txt is not UTF-8, so it was read as windows-1251" in warnings(guessed)
    given = convert(source, table_encoding="cp1251")
    assert (given.manifest.classes, warnings(given)) == (names, "")
