"""`label` from a folder to a table that `train` takes, with a tiny backbone."""

import csv
import io
import logging
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import kerastrain
from kerastrain import InputError
from kerastrain.main import main
from kerastrain.models import hub
from kerastrain.selection import settings
from kerastrain.workflows import embed
from tests.browser import Browser


@pytest.fixture
def photos(tiny_photos, tiny_hub, tmp_path, monkeypatch):
    """One flat folder in the working folder. A file's name starts with its class."""
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for path in tiny_photos.glob("train/*/*"):
        shutil.copy(path, f"photos/{path.parent.name} {path.name}")
    return Path("photos")


def class_of(name):
    return name.split()[0]


def write_labels(path, names):
    Path(path).write_text("filename,label\n" + "".join(f"{name},{class_of(name)}\n" for name in names))


def rows_of(text):
    return list(csv.reader(io.StringIO(text.removeprefix("\ufeff"))))


def test_rounds_offer_new_pictures_and_compute_only_new_features(photos, caplog, capsys):
    assert main(["label", "--input=photos", "--output=out", "--count=12", "--seed=1"]) == 0
    assert "most typical" in capsys.readouterr().out
    header, *first = rows_of(Path("out/next.csv").read_text())
    assert (header, len(first), {row[1] for row in first}) == (["filename", "suggested"], 12, {""})

    write_labels("out/labels.csv", names := [row[0] for row in first])
    Path("photos/red new.jpg").write_bytes(Path("photos/red 0.jpg").read_bytes() + b"\0")
    Path("photos/broken.jpg").write_text("no picture")
    with caplog.at_level(logging.INFO, "kerastrain"):
        second = kerastrain.label(photos, "out", count=12, seed=1)
    assert "features of 2 images; 48 more are cached" in caplog.text
    assert len({name for name, _ in second.rows} - set(names)) == 12
    assert all(suggested == class_of(name) for name, suggested in second.rows)

    # A table of the user's own may lie anywhere, and name the pictures from there.
    lines = (f"photos/{name},{class_of(name)}\n" for name in [*names, *dict(second.rows)])
    Path("mine.csv").write_text("filename,label\n" + "".join(lines))
    third = kerastrain.label(photos, "out", count=100, labels="mine.csv", seed=1)
    assert (third.accuracy.value, third.accuracy.num_examples, len(third.rows)) == (1, 4, 25)


def test_training_finds_the_features_that_a_round_computed_in_bfloat16(photos, monkeypatch, caplog):
    monkeypatch.setattr(settings, "fastest_precision", lambda *_, gpu: "mixed_bfloat16")
    monkeypatch.setattr(embed, "fastest_precision", settings.fastest_precision)
    write_labels("labels.csv", dict(kerastrain.label(photos, "out", count=30).rows))
    with caplog.at_level(logging.INFO, "kerastrain"):
        flags = {"image_dir": photos, "heads": (), "export": False, "eval_split": "none"}
        kerastrain.train("labels.csv", "run", pretrained="facebook/dinov2-small", epochs=0, **flags)
    assert "mixed_bfloat16" in Path("run/run.flags").read_text() and "Computing" not in caplog.text


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0)])
def test_names_suggest_until_the_labels_do_better(photos, monkeypatch, order):
    """The tiny backbone stands for the image tower too, and each name's vector is a colour's mean."""
    colours = np.array(["red", "green", "blue"])
    means = np.array([kerastrain.embed(list(photos.glob(f"{name}*"))).embeddings.mean(0) for name in colours])
    vectors = (means / np.linalg.norm(means, axis=1, keepdims=True))[list(order)]
    monkeypatch.setattr("kerastrain.workflows.label.describe_names", lambda names: vectors)
    first = kerastrain.label(photos, count=12, classes="red,green,blue")
    meant = dict(zip(colours[list(order)], colours, strict=True))
    assert all(suggested == meant[class_of(name)] for name, suggested in first.rows)
    assert "names alone" in first.notes[-1]
    assert not Path("label/labels.csv").exists()

    write_labels("label/labels.csv", dict(first.rows))
    second = kerastrain.label(photos, count=12, classes="red,green,blue")
    assert all(suggested == class_of(name) for name, suggested in second.rows)


def test_names_that_cannot_be_downloaded_are_an_error_with_a_way_out(tiny_photos, tmp_path, monkeypatch):
    def offline(*_):
        raise hub.WeightsUnavailable("No network.")

    monkeypatch.setattr(hub, "fetch", offline)
    with pytest.raises(InputError, match="drop --classes"):
        kerastrain.label(tiny_photos, tmp_path, classes="red,green")


def test_mistakes_are_refused_and_an_edited_table_is_kept(photos):
    write_labels("other.csv", ["cat 1.jpg"])
    with pytest.raises(InputError, match="--input lacks: cat 1"):
        kerastrain.label(photos, labels="other.csv")
    with pytest.raises(InputError, match="not a folder"):
        kerastrain.label("other.csv")
    with pytest.raises(InputError, match="two names or more"):
        kerastrain.label(photos, classes="cat")
    table = kerastrain.label(photos).table
    table.write_text(edited := table.read_text().replace(",\n", ",red\n"))
    with pytest.raises(InputError, match="was edited"):
        kerastrain.label(photos)
    assert table.read_text() == edited


@pytest.mark.thorough
def test_a_user_labels_two_rounds_in_a_browser_and_trains_from_the_file(photos, tmp_path):
    shutil.copy("photos/red 1.jpg", "photos/red <b>=1,'é'.jpg")
    spelt = {"red": "red", "green": "green, <i>", "blue": "blue"}

    def saved(tab):
        tab.press("s")
        name, text = tab.downloaded()
        Path("label", name).write_text(text)
        header, *rows = rows_of(text)
        assert header == ["filename", "label"]
        return dict(rows)

    with Browser(tmp_path) as browser:
        first = kerastrain.label(photos, count=12)
        tab, known = browser.open(first.page), []
        tab.press("ArrowDown", "a", "c", "7")  # There is nothing yet to accept, or to pick by number.
        assert tab.texts("#tally") == ["0 labelled, 0 dropped"]
        *kept, dropped = dict(first.rows)
        for label in (spelt[class_of(name)] for name in kept):
            if label in known and known.index(label):
                tab.press(str(known.index(label) + 1))
                continue
            tab.press("e")
            tab.type(label.upper() if label in known else label)
            tab.press("Enter")
            known += [] if label in known else [label]
        tab.press("d")
        tab.reload()
        assert tab.texts("#classes bdi") == known
        wanted = {name: spelt[class_of(name)] for name in kept} | {dropped: "no_label"}
        assert saved(tab) == wanted

        second = kerastrain.label(photos, count=100)
        assert len(second.rows) == 49 - 12
        tab = browser.open(second.page)
        tab.click(".case", 0)
        tab.press("Escape", "c")
        screen = len(tab.texts("[data-action]"))
        assert 0 < screen < len(second.rows)
        tab.press("c", "u")
        assert len(tab.texts("[data-action]")) == screen
        tab.press(*"cccc")
        assert saved(tab) == wanted | {name: spelt[class_of(name)] for name, _ in second.rows}
        tab.resize(360)
        assert tab.overflow() == 0

    assert main([*shlex.split(second.next_command)[1:], "--noexport"]) == 0
    model = kerastrain.load("runs/first")
    assert sorted(model.classes) == sorted(spelt.values())
    assert model.predict(photos / dropped)["class_name"] == [spelt[class_of(dropped)]]
