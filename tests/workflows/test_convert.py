import errno
import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import kerastrain
from kerastrain.config.data import ConversionConfig
from kerastrain.errors import InputError, KerastrainError
from kerastrain.records import staging, writer
from kerastrain.sources import opening
from kerastrain.workflows.convert import advice_for_validation, open_data
from tests.records.making import convert, encoded, labels, photo, picture, placed, put, warnings

NAMES = [f"{name}/{n}.png" for name in ("cat", "dog") for n in range(10)]
PLAIN = ConversionConfig()


@pytest.fixture
def source(tmp_path):
    return put(tmp_path / "in", NAMES)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_tool_converts_without_tensorflow(source, tmp_path):
    tool = Path(__file__).parents[2] / "tools/make_tfrecords.py"
    command = [sys.executable, "-X", "importtime", tool, f"--input={source}", f"--output={tmp_path / 'out'}"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0
    assert "Found 20 images (folders): 20 written." in result.stdout
    assert "PIL" in result.stderr and "tensorflow" not in result.stderr


def test_the_same_input_gives_the_same_bytes_anywhere(source, tmp_path):
    put(
        source,
        {
            "cat/photo.jpg": encoded(photo(0), "JPEG"),
            "dog/big.bmp": encoded(photo(1), "BMP"),
            "dog/x.png": "",
        },
    )
    copy = shutil.copytree(source, tmp_path / "elsewhere/copy", copy_function=shutil.copy)
    first, second = (convert(folder, val_fraction=0.2, on_error="skip") for folder in (source, copy))
    assert contents(first.folder) == contents(second.folder)


def test_bad_files_are_all_listed_or_all_recorded(source, tmp_path):
    jpeg = encoded(photo(0), "JPEG")
    put(
        source,
        {"cat/empty.jpg": "", "cat/page.jpg": "<!DOCTYPE html>", "dog/cut.jpg": jpeg[: len(jpeg) // 2]},
    )
    (source / "dog/gone.jpg").symlink_to("nowhere")
    causes = {
        "cat/empty.jpg": "empty",
        "cat/page.jpg": "web page",
        "dog/cut.jpg": "truncated",
        "dog/gone.jpg": "missing",
    }
    with pytest.raises(InputError, match=r"(?s)4 of 24 images.*--on_error=skip") as caught:
        kerastrain.convert(source, tmp_path / "out")
    assert all(name in str(caught.value) for name in causes)
    assert not (tmp_path / "out").exists()
    manifest = kerastrain.convert(source, tmp_path / "out", on_error="skip").manifest
    assert [(entry.file, causes[entry.file] in entry.reason) for entry in manifest.conversion.skipped] == [
        (name, True) for name in causes
    ]
    assert (manifest.conversion.found, manifest.num_examples) == (24, 20)


def test_exclude_takes_names_and_paths(source, tmp_path):
    lines = f'# blurred\r\ncat\\0.png\r\n\r\n"{source}/dog/1.png"\r\nin/dog/2.png\r\ncat/none.png\r\n'
    put(tmp_path, {"drop.txt": lines.encode("utf-16")})
    data = convert(source, exclude=tmp_path / "drop.txt")
    assert set(NAMES) - set(labels(data)) == {"cat/0.png", "dog/1.png", "dog/2.png"}
    assert data.manifest.conversion.excluded == 3
    assert "1 line(s) of --exclude match no image, such as 'cat/none.png'" in warnings(data)


def test_exclude_also_applies_to_shards(source, tmp_path):
    shards = convert(source, val_fraction=0.2)
    put(tmp_path, {"drop.txt": "cat/0.png"})
    data = open_data(str(shards.folder), ConversionConfig(exclude=tmp_path / "drop.txt"))
    assert placed(data) == {name: place for name, place in placed(shards).items() if name != "cat/0.png"}


def test_a_class_emptied_by_exclude_is_named(source, tmp_path):
    put(tmp_path, {"drop.txt": "\n".join(NAMES[10:])})
    for origin in (source, convert(source).folder):
        assert "--exclude leaves out every image of 'dog'" in warnings(
            convert(origin, exclude=tmp_path / "drop.txt")
        )


def follow(advice):
    """Runs the `convert` command in a message."""
    words = shlex.split(re.search("`kerastrain convert (.*)`", advice)[1])
    return kerastrain.convert(**dict(word[2:].split("=", 1) for word in words))


def test_flags_that_shards_ignore_are_reported_with_advice_that_works(source, tmp_path, caplog):
    shards = kerastrain.convert(source, tmp_path / "my shards", val_fraction=0)

    def opened(data, **flags):
        caplog.clear()
        assert open_data(str(data.folder), ConversionConfig.of(flags), flags).fingerprint == data.fingerprint
        return caplog.text

    assert opened(shards) == opened(shards, val_fraction=0, split_seed=0) == ""
    assert "Ignoring --val_fraction=0.1" in opened(shards, val_fraction=0.1)
    with pytest.raises(InputError, match="--group_column=part cannot apply"):
        opened(shards, group_column="part")
    with pytest.raises(InputError, match=r"--test_fraction=0\.2 cannot apply") as refusal:
        opened(shards, val_fraction=0.1, test_fraction=0.2)
    again = follow(str(refusal.value))
    chosen = {"format": "folders", "tables": "none", "pixel_range": "0,4095"}
    made = kerastrain.convert(source, tmp_path / "chosen", **chosen)
    assert opened(made, **chosen) == ""  # one flagfile for both stages
    opened(made, format="auto")  # as a run's own flags have it
    assert [split.num_examples for split in again.manifest.splits.values()] == [14, 2, 4]
    assert labels(again) == labels(shards)
    assert opened(again, val_fraction=0.1) == ""
    assert "give the images that the shards were made from" in opened(again, val_fraction=0.3)
    assert "validation" in follow(advice_for_validation(str(shards.folder))).manifest.splits


def test_nothing_of_the_users_is_overwritten(source, tmp_path):
    earlier = convert(source).folder
    notes = put(tmp_path / "notes", {"train-00000-of-00001.tfrecord": "mine"})
    for output, message in ((earlier, "already holds"), (notes, "not empty")):
        before = contents(output)
        with pytest.raises(InputError, match=message):
            kerastrain.convert(source, output, split_seed=1)
        assert contents(output) == before
    with pytest.raises(InputError, match="is a file"):
        kerastrain.convert(source, source / "cat/0.png")


def test_the_output_may_lie_in_the_source_or_be_the_working_folder(source, tmp_path, monkeypatch):
    inside = kerastrain.convert(source, source / "shards")
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    assert kerastrain.convert(source, ".").fingerprint == inside.fingerprint


@pytest.mark.parametrize(
    ("failure", "seen"),
    [(OSError(errno.ENOSPC, "No space"), KerastrainError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failure_while_writing_leaves_nothing(source, tmp_path, monkeypatch, failure, seen):
    def fail(_):
        raise failure

    monkeypatch.setattr(writer, "frame", fail)
    with pytest.raises(seen):
        kerastrain.convert(source, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_a_killed_conversion_is_refused_and_can_be_repeated(source, tmp_path):
    output = tmp_path / "out"
    # Dies with the shards in place, just before the manifest would join them.
    script = (
        "import os, sys, kerastrain; from kerastrain import storage; sync = storage.sync\n"
        "storage.sync = lambda path: os._exit(9) if str(path) == sys.argv[2] else sync(path)\n"
        "kerastrain.convert(sys.argv[1], sys.argv[2], num_shards=3)"
    )
    assert subprocess.run([sys.executable, "-c", script, source, output]).returncode == 9
    assert list(output.glob("*.tfrecord"))
    with pytest.raises(InputError, match="has not finished"):
        open_data(str(output), PLAIN)
    kerastrain.convert(source, output, val_fraction=0)
    assert contents(output) == contents(convert(source).folder)


def test_two_conversions_do_not_share_a_folder(source, tmp_path):
    with staging.staged(tmp_path / "out") as stage:
        with pytest.raises(InputError, match="Another conversion"):
            kerastrain.convert(source, tmp_path / "out")
        assert stage.is_dir()


def test_a_file_that_changes_between_the_passes_is_noticed(source, monkeypatch):
    put(source, {"cat/photo.jpg": encoded(photo(0), "JPEG")})
    original = opening.task_and_targets

    def meddle(*arguments):
        put(source, {"cat/photo.jpg": "other"})
        return original(*arguments)

    monkeypatch.setattr(opening, "task_and_targets", meddle)
    with pytest.raises(InputError, match=r"photo\.jpg changed during"):
        convert(source)


def test_the_cache_is_reused_until_the_source_or_a_flag_changes(source):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: open_data(str(source), PLAIN), range(2))
    written = (first.folder / "manifest.json").stat().st_mtime_ns
    assert open_data(str(source), PLAIN).folder == open_data(str(first.folder), PLAIN).folder == second.folder
    assert (first.folder / "manifest.json").stat().st_mtime_ns == written
    seen = {first.fingerprint, open_data(str(source), ConversionConfig(split_seed=1)).fingerprint}
    image = source / "cat/0.png"
    before = image.stat()
    for change in (
        lambda: (image.write_bytes(encoded(picture(99))), os.utime(image, ns=(0, before.st_mtime_ns))),
        lambda: image.rename(source / "dog/moved.png"),
        (source / "dog/moved.png").unlink,
    ):
        change()
        seen.add(open_data(str(source), PLAIN).fingerprint)
    assert len(seen) == 5


def test_a_tables_images_are_watched_too(source):
    table = put(source, {"labels.csv": "cat/0.png,a\ncat/1.png,b\n"}) / "labels.csv"
    before = open_data(str(table), PLAIN).fingerprint
    put(source, {"cat/0.png": encoded(picture(99))})
    assert open_data(str(table), PLAIN).fingerprint != before


def test_a_cache_entry_that_lost_a_shard_is_rebuilt(source):
    open_data(str(source), PLAIN).shard_paths("train")[0].unlink()
    assert len(list(open_data(str(source), PLAIN).iter_records("train"))) == 18
