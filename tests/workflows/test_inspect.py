import json

import numpy as np
import pytest
from PIL import Image

import kerastrain
from kerastrain.cli import inspect as command
from kerastrain.errors import InputError
from kerastrain.records.contact_sheet import TILE
from tests.records.making import convert, encoded, fixed_camera, photo, put


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    files = {
        f"train/{'[red]' if n < 12 else 'b'}/{n}.jpg": encoded(photo(n), "JPEG", quality=90)
        for n in range(14)
    }
    files["test/[red]/leak.jpg"] = files["train/[red]/0.jpg"]
    files["train/b/torn.png"] = encoded(photo(1).resize((100, 75)))
    files["train/[red]/again.jpg"] = encoded(photo(2), "JPEG", quality=60)
    files["test/b/grey.jpg"] = encoded(photo(50, 200, 40).convert("L"), "JPEG")
    return put(tmp_path_factory.mktemp("inspect") / "in", files)


def test_counts_sizes_and_duplicates(source, tmp_path, capsys):
    command.run({"data": source, "output": tmp_path, "val_fraction": 0, "image_size": 32})
    summary = json.loads((tmp_path / "inspection.json").read_text())
    assert summary["counts"] == {"train": {"[red]": 13, "b": 3}, "test": {"[red]": 1, "b": 1}}
    assert (summary["imbalance"], summary["grey_images"]) == (13 / 3, 1)
    assert summary["height"] == {"least": 75, "median": 96, "most": 200}
    assert [
        (
            {member["file"] for member in group["members"]},
            group["exact"],
            group["crosses_splits"],
            group["labels_disagree"],
        )
        for group in summary["duplicates"]
    ] == [
        ({"train/[red]/1.jpg", "train/b/torn.png"}, False, False, True),
        ({"train/[red]/0.jpg", "test/[red]/leak.jpg"}, True, True, False),
        ({"train/[red]/2.jpg", "train/[red]/again.jpg"}, False, False, False),
    ]
    shown = capsys.readouterr().out
    assert "3 group(s), 1 exact and 2 near; 1 cross splits, 1 disagree on the label" in shown
    assert "Groups:     15; the largest has 2 images" in shown
    assert "test/[red]/leak.jpg (test, [red])" in shown

    listed = (tmp_path / "duplicates.txt").read_text()
    cleaned = kerastrain.inspect(
        source, output=tmp_path, exclude=tmp_path / "duplicates.txt", val_fraction=0, image_size=32
    )
    assert not cleaned.survey.duplicates
    assert [split.num_examples for split in cleaned.data.manifest.splits.values()] == [12, 2]
    assert (tmp_path / "duplicates.txt").read_text() == listed


def test_the_sheets_show_raw_and_augmented_images(tmp_path):
    dark_left = np.zeros((32, 32, 3), np.uint8)
    dark_left[:, 16:] = 255
    source = put(tmp_path / "in", {f"{n % 2}/{n}.png": encoded(dark_left) for n in range(16)})

    def left_sides(path):
        sheet = np.asarray(Image.open(path).convert("L"))
        rows, columns = sheet.shape[0] // 4, sheet.shape[1] // 4
        return {
            sheet[row * rows + TILE // 2, column * columns + TILE // 4]
            for row in range(4)
            for column in range(4)
        }

    flags = {"val_fraction": 0, "sheet_images": 16, "image_size": 32, "crop": "none"}
    flipped = kerastrain.inspect(source, flip="random", **flags).files
    assert (left_sides(flipped["raw.png"]), left_sides(flipped["augmented.png"])) == ({0}, {0, 255})
    assert left_sides(kerastrain.inspect(source, flip="none", **flags).files["augmented.png"]) == {0}


def test_the_exclusion_list_spares_a_fixed_cameras_pictures_and_empties_no_class(tmp_path, capsys):
    files = fixed_camera("film", 40)
    files |= {"still/copy.png": files["still/0.png"], "rare/only.png": files["other/1.png"]}
    source = put(tmp_path / "in", files)
    command.run({"data": source, "output": tmp_path, "val_fraction": 0, "image_size": 32, "sheet_images": 1})
    assert "most images of still look nearly the same" in capsys.readouterr().out
    cleaned = convert(source, exclude=tmp_path / "duplicates.txt").manifest
    assert dict(zip(cleaned.classes, cleaned.splits["train"].class_counts, strict=True)) == {
        "other": 19,
        "rare": 1,
        "still": 20,
    }


def test_a_damaged_shard_is_named(source):
    data = convert(source, num_shards=2)
    shard = data.shard_paths("train")[1]
    shard.write_bytes(shard.read_bytes()[::-1])
    with pytest.raises(InputError, match=shard.name):
        kerastrain.inspect(data.folder)


def test_the_users_files_are_not_overwritten(source, tmp_path):
    with pytest.raises(InputError, match=r"raw\.png exists"):
        kerastrain.inspect(source, output=put(tmp_path, {"raw.png": "mine"}))
