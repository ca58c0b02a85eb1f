import csv
import logging
import re
import shlex
import shutil

import numpy as np
import pytest

import kerastrain
from kerastrain.errors import InputError
from kerastrain.main import main
from kerastrain.runs.folder import RunFolder
from kerastrain.workflows.review import command
from kerastrain.workflows.run_data import run_data
from tests.browser import Browser
from tests.workflows.painted import TABLES, paint

ODD = '=é,"x".jpg'
# Red pictures, in other folders.
PLANTED = {"train/green/a.jpg": 0, f"train/blue/{ODD}": 1, "train/blue/b.jpg": 2, "train/green/c.jpg": 3}


def decided(audit, folder, keys):
    """Presses the keys, or types what is in brackets, and saves. Gives the cards' images and the file."""
    with Browser(folder) as browser:
        tab = browser.open(audit.page)
        for key in keys:
            if key[0] == "[":
                tab.js("document.activeElement.select()")
                tab.type(key[1:-1])
            tab.press("Enter" if key[0] == "[" else key)
        tab.press("s")
        name, text = tab.downloaded()
        (folder / name).write_text(text, encoding="utf-8")
        return tab.texts(".case code"), folder / name


@pytest.fixture(scope="module")
def weights(tiny_data, tmp_path_factory):
    """A run of a tiny transformer, whose features hold the colours though it has hardly trained."""
    network = {"model": "dinov2", "patch_size": 4, "transformer_size": (1, 16, 2, 16), "image_size": 8}
    flags = {"steps": 1, "export": False, "eval_split": "none", "tensorboard": False}
    return str(kerastrain.train(tiny_data, tmp_path_factory.mktemp("weights"), **network, **flags).run_dir)


@pytest.fixture(scope="module")
def photos(tiny_photos, tmp_path_factory):
    folder = shutil.copytree(tiny_photos, tmp_path_factory.mktemp("audit") / "my photos")
    for name, number in PLANTED.items():
        (folder / f"train/red/{number}.jpg").rename(folder / name)
    return folder


@pytest.fixture(scope="module")
def audit(photos, weights):
    return kerastrain.audit(photos, photos.with_name("audit"), pretrained=weights)


def test_the_table_has_every_image_with_the_planted_errors_first(audit, photos):
    with audit.table.open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert sorted(row["filename"] for row in rows) == sorted(
        path.relative_to(photos).as_posix() for path in photos.rglob("*.jpg")
    )
    assert {row["filename"]: row["suggested"] for row in rows[:4]} == dict.fromkeys(PLANTED, "red")
    assert all(row["label"] == row["filename"].split("/")[1] for row in rows)
    doubts = [float(row["doubt"]) for row in rows]
    assert doubts == sorted(doubts, reverse=True)
    assert any("was trained on 48 of these images" in note for note in audit.notes)


def test_with_no_flags_the_published_backbone_finds_the_planted_errors(tiny_hub, photos, tmp_path):
    with kerastrain.audit(photos, tmp_path / "audit").table.open(encoding="utf-8") as file:
        assert {row["filename"] for row in list(csv.DictReader(file))[:4]} == set(PLANTED)


def test_no_file_holds_an_absolute_path(audit, photos, weights, tmp_path, monkeypatch):
    assert str(photos) in audit.next_command
    monkeypatch.chdir(photos.parent)
    (tmp_path / "list.txt").write_text("train/red/4.jpg")
    near = kerastrain.audit(photos, tmp_path, pretrained=weights, exclude=tmp_path / "list.txt")
    assert "--data=my photos" in near.page.read_text("utf-8")
    inspection = kerastrain.inspect(photos, image_size=8, sheet_images=1)
    for file in (audit.page, audit.table, near.page, *inspection.files.values()):
        assert bytes(tmp_path.parent) not in file.read_bytes()


def test_a_pages_command_names_no_bucket():
    flags = {"data": "s3://secret/photos", "pretrained": "facebook/dinov2-small"}
    assert command("train", flags, shareable=True).endswith(
        " --data=.../photos --pretrained=facebook/dinov2-small"
    )


def test_only_its_own_unedited_files_are_replaced(audit, photos, weights, tmp_path, capsys):
    output = shutil.copytree(audit.page.parent, tmp_path / "again")
    assert main(["audit", f"--data={photos}", f"--output={output}", f"--pretrained={weights}"]) == 0
    assert "train/green/a.jpg" in capsys.readouterr().out
    for name, message in (("audit.csv", "was edited"), ("audit.html", "is not from `audit`")):
        (output / name).write_text("mine")
        with pytest.raises(InputError, match=f"{name}.* {message}"):
            kerastrain.audit(photos, output, pretrained=weights)


def test_without_weights_it_says_what_to_give(photos, tmp_path):
    with pytest.raises(kerastrain.KerastrainError, match="--pretrained=RUN"):
        kerastrain.audit(photos, tmp_path)


@pytest.mark.thorough
def test_decisions_by_keyboard_are_trained_on_and_not_asked_again(
    audit, photos, weights, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    keys = ["d", "a", "e", "[purple]", "[red]", "k", "u", "d", "ArrowUp", "ArrowDown", "k"]  # The first aims.
    cards, saved = decided(audit, tmp_path, keys)
    assert set(cards[:4]) == set(PLANTED)

    flags = "--model=fastnet --widths=4 --image_size=8 --steps=1 --noexport --eval_split=none"
    assert main([*shlex.split(audit.next_command)[1:], *flags.split()]) == 0
    data = run_data(RunFolder(tmp_path / "runs/mended"))
    labels = {record.filename: data.manifest.classes[record.label] for record in data.iter_records("train")}
    assert [labels.get(name) for name in cards[:4]] == ["red", "red", None, cards[3].split("/")[1]]
    assert len(labels) == 47

    again = kerastrain.audit(photos, "again", pretrained=weights, relabel=saved)
    (tmp_path / "second").mkdir()
    cards, saved_again = decided(again, tmp_path / "second", [])
    assert not set(cards) & set(PLANTED)
    assert saved_again.read_bytes() == saved.read_bytes()


@pytest.mark.thorough
def test_train_mentions_suspects_with_a_command_that_works(photos, weights, tmp_path, caplog, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = {"freeze": "backbone", "fit_head": True, "epochs": 0, "export": False, "eval_split": "none"}
    with caplog.at_level(logging.INFO, "kerastrain"):
        kerastrain.train(photos, tmp_path / "run", pretrained=weights, **flags)
    match = re.search(
        r"(\d) of \d+ training labels look wrong, such as that of (.*?): .* 'red'.*: (.*)", caplog.text
    )
    assert 1 <= int(match[1]) <= 4
    assert match[2] in PLANTED
    assert main(shlex.split(match[3])[1:]) == 0
    assert (tmp_path / "audit/audit.html").exists()

    caplog.clear()
    with caplog.at_level(logging.INFO, "kerastrain"):
        kerastrain.train(photos, tmp_path / "untrained", model="fastnet", image_size=32, **flags)
    assert re.search("kerastrain audit (.*)", caplog.text)[1] == shlex.join([f"--data={photos}"])


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("task", "wrong", "refused", "typed", "target"),
    [
        ("multi_label", "{0},{2},{2},{3},{4}", "[red; purple]", "[green;<b>blue?]", [0, 1, np.nan]),
        ("regression", "{0},9000,{2},{3}", "[5500]", "[5500; -0.01]", [5500, -0.01]),
    ],
)
def test_tags_and_numbers_are_audited_and_edited(weights, tmp_path, task, wrong, refused, typed, target):
    table = paint(tmp_path / "painted") / TABLES[task]
    lines = [line.split(",") for line in table.read_text().splitlines()]
    # Two images that are green and not red get the tag red, or a weight that none has.
    tags = [line.split(",") for line in (table.parent / "tags.csv").read_text().splitlines()]
    chosen = [number for number, cells in enumerate(tags) if cells[1:3] == ["0", "1"]][:2]
    spoilt = [wrong.format(*cells) if n in chosen else ",".join(cells) for n, cells in enumerate(lines)]
    table.write_text("\n".join(spoilt))
    audit = kerastrain.audit(table, tmp_path / "audit", pretrained=weights)
    assert {row.filename for row in audit.rows[:2]} == {lines[number][0] for number in chosen}

    cards, _ = decided(audit, tmp_path, ["ArrowDown", "a", "e", refused, typed])
    data = kerastrain.convert(table, tmp_path / "mended", relabel=tmp_path / "relabel.csv")
    catalog = data.catalog(*data.manifest.splits)
    accepted, edited = (catalog.labels[catalog.filenames.index(name)] for name in cards[:2])
    order = [lines[0].index(name) - 1 for name in data.manifest.classes]
    np.testing.assert_allclose(edited, np.array(target)[order])
    truth = next(float(cells[1]) for cells in lines if cells[0] == cards[0])
    assert accepted[order.index(0)] == pytest.approx(truth, rel=0.1)
