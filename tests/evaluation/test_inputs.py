from pathlib import Path

import pytest
from PIL import Image

from kerastrain.errors import InputError
from kerastrain.evaluation.inputs import input_files


@pytest.fixture
def photos(tmp_path):
    paths = [tmp_path / "in [1]" / name for name in ("café, 2.png", "café, 10.png")]
    paths[0].parent.mkdir()
    for path in paths:
        Image.new("L", (2, 2)).save(path)
    return paths


def test_a_folder_gives_its_images_and_no_junk(photos):
    (photos[0].parent / ".DS_Store").write_text("junk")
    assert sorted(input_files([photos[0].parent])) == sorted(photos)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.txt", 'in [1]/café, 2.png \r\n\r\n"in [1]\\café, 10.png"\r\n'),
        ("list.CSV", 'id,File Name\n1,"in [1]/café, 2.png"\n,\n2,"in [1]/café, 10.png"\n'),
        ("list.csv", "My photos;\nno;Foto\n1;in [1]/café, 2.png\n2;in [1]/café, 10.png\n"),
        ("list.csv", "in [1]/café, 2.png\nin [1]/café, 10.png\n"),
        ("list.tsv", "in [1]/café, 2.png\tcat\nin [1]/café, 10.png\tdog"),
    ],
)
def test_lists_are_read_as_people_save_them(tmp_path, photos, name, text, encoding):
    (tmp_path / name).write_bytes(text.encode(encoding))
    assert input_files([tmp_path / name]) == photos


def test_a_listed_path_may_start_from_the_current_folder(tmp_path, photos, monkeypatch):
    monkeypatch.chdir(photos[0].parent)
    (tmp_path / "list.txt").write_text("café, 2.png", encoding="utf-8")
    assert input_files([tmp_path / "list.txt"]) == [Path("café, 2.png")]


@pytest.mark.parametrize("heading", ["path", "Foto"])
def test_a_missing_first_file_keeps_its_row(tmp_path, photos, heading):
    (tmp_path / "list.csv").write_text(f'{heading}\ngone.png\n"{photos[0]}"', encoding="utf-8")
    assert input_files([tmp_path / "list.csv"]) == [tmp_path / "gone.png", photos[0]]


@pytest.mark.parametrize(("name", "text"), [("list.txt", "\n"), ("list.csv", "a,b\n1,2")])
def test_an_input_without_images_is_named(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=name):
        input_files([tmp_path / name])
