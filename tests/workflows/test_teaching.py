"""Distillation, with a tiny DINOv2 as the teacher."""

import shutil

import numpy as np
import pytest
from PIL import Image

import kerastrain
from kerastrain.config.data import ConversionConfig
from kerastrain.config.pipeline import InputConfig
from kerastrain.pipeline.order import Order
from kerastrain.pipeline.training import training_batches
from kerastrain.records.dataset import DataSet
from kerastrain.runs.checkpoints import Checkpoint
from kerastrain.runs.folder import RunFolder
from kerastrain.selection import search
from kerastrain.workflows.train import frozen, teaching, trials
from kerastrain.workflows.unlabelled import open_unlabelled
from tests.workflows.painted import TABLES, paint
from tests.workflows.test_choose import assert_same_weights, kept

STUDENT = {"model": "lenet5", "batch_size": 8, "export": False}
COLOURS = ("red", "green", "blue")


@pytest.fixture(scope="module")
def pile(tmp_path_factory):
    """Thirty pictures like `tiny_photos`. The name of each starts with its colour."""
    folder, random = tmp_path_factory.mktemp("pile"), np.random.default_rng(1)
    for index in range(30):
        pixels = random.integers(0, 120, (70, 80, 3), np.uint8)
        pixels[..., index % 3] += 110
        Image.fromarray(pixels).save(folder / f"{COLOURS[index % 3]}-{index}.jpg")
    return folder


def lessons(run):
    return Checkpoint.read(RunFolder(run.run_dir).lessons).arrays["targets"]


def test_copies_twins_and_group_mates_of_the_data_are_left_out(tmp_path):
    random = np.random.default_rng(0)

    def picture():
        return Image.fromarray(random.integers(0, 256, (12, 12, 3), np.uint8)).resize((96, 96), Image.BICUBIC)

    for index in range(40):
        path = tmp_path / "photos" / ("test" if index < 4 else "train") / "ab"[index % 2]
        path.mkdir(parents=True, exist_ok=True)
        picture().save(path / f"part{index // 2}_{index}.png")
    conversion, held = {"group_pattern": r"(part\d+)_"}, sorted(tmp_path.glob("photos/test/*/*"))
    data = kerastrain.convert(tmp_path / "photos", tmp_path / "shards", **conversion)
    (pile := tmp_path / "pile").mkdir()
    shutil.copy(held[0], pile / "copy.png")
    Image.open(held[1]).resize((72, 72)).save(pile / "resized.jpg")
    Image.open(held[2]).crop((4, 3, 96, 95)).point(lambda level: 0.7 * level).save(pile / "twin.png")
    for name in ("part1_other.png", "part77_new.png", "new.png"):
        picture().save(pile / name)
    pictures = open_unlabelled(pile, data, ConversionConfig.of(conversion))
    assert sorted(pictures.catalog("train").filenames) == ["new.png", "part77_new.png"]
    with pytest.raises(kerastrain.InputError, match=r"every picture in .* is in --data"):
        open_unlabelled(tmp_path / "photos", data, ConversionConfig())


def test_colour_photos_follow_small_grey_images_each_with_its_own_target(pile, tmp_path):
    levels = np.arange(0, 40, 2, dtype=np.uint8)
    np.savez(tmp_path / "grey.npz", images=np.tile(levels[:, None, None], (1, 12, 12)), labels=levels % 4)
    data = kerastrain.convert(tmp_path / "grey.npz", tmp_path / "shards", val_fraction=0)
    both = data.followed_by(open_unlabelled(pile, data, ConversionConfig()))
    config = InputConfig.of({"image_size": 8, "channels": 1, "mean": 0, "std": 1})
    for cache_bytes in (0, 10**9):
        order = Order(num_examples=50, step_size=50, seed=0)
        images, rows = next(iter(training_batches(both, config, order, cache_bytes, targets=np.arange(50))))
        assert sorted(rows.numpy()) == list(range(50))
        np.testing.assert_array_equal(images.numpy().mean((1, 2, 3)) > 40 / 255, rows >= 20)


@pytest.mark.thorough
def test_a_student_learns_unlabelled_pictures_and_resumes_exactly_without_its_teacher(
    tiny_hub, tiny_data, pile, tmp_path
):
    teacher, pile = (
        kerastrain.train(tiny_data, tmp_path / "big", export=False),
        shutil.copytree(pile, tmp_path / "p"),
    )
    flags = {"teacher": teacher.run_dir, "unlabelled": pile, "distil": True, "epochs": 3, **STUDENT}
    flags |= {"precision": "mixed_float16", "eval_split": "none"}
    whole = kerastrain.train(tiny_data, tmp_path / "whole", **flags)
    assert whole.total_steps == 3 * ((48 + 30) // 8)
    names = open_unlabelled(pile, tiny_data, ConversionConfig()).catalog("train").filenames
    truth = [tiny_data.manifest.classes.index(name.split("-")[0]) for name in names]
    assert lessons(whole).argmax(1).tolist() == [*tiny_data.catalog("train").labels, *truth]

    assert kerastrain.train(tiny_data, tmp_path / "paused", max_minutes=1e-9, **flags).state == "paused"
    shutil.rmtree(teacher.run_dir)
    (pile / "red-0.jpg").rename(tmp_path / "away.jpg")
    with pytest.raises(kerastrain.InputError, match="have changed since the run began"):
        kerastrain.train(run_dir=tmp_path / "paused")
    (tmp_path / "away.jpg").rename(pile / "red-0.jpg")
    kerastrain.train(run_dir=tmp_path / "paused")
    assert_same_weights(whole.run_dir, tmp_path / "paused")


@pytest.mark.thorough
def test_a_students_first_head_learns_the_teachers_labels_too(
    tiny_hub, tiny_data, pile, tmp_path, monkeypatch
):
    fitted, fit_blend = [], frozen.fit_blend
    monkeypatch.setattr(
        frozen, "fit_blend", lambda *given, **named: fitted.append(given[2]) or fit_blend(*given, **named)
    )
    flags = {
        "unlabelled": pile,
        "distil": True,
        "fit_head": True,
        "steps": 1,
        "eval_split": "none",
        **STUDENT,
    }
    run = kerastrain.train(tiny_data, tmp_path, **flags)
    assert [len(labels) for labels in fitted] == [48, 48 + 30]
    assert fitted[1].tolist() == lessons(run).argmax(1).tolist()
    assert RunFolder(tmp_path).read_held_out() is None


@pytest.mark.thorough
def test_the_step_learns_what_the_teacher_says(tiny_hub, tiny_data, pile, tmp_path, monkeypatch):
    """The teacher has had red and blue swapped, and the labels count for nothing."""
    monkeypatch.setattr(teaching, "_TEACHERS_SHARE", 1)
    for path in pile.iterdir():
        name = {"red": "blue", "blue": "red"}.get(path.name.split("-")[0], "green")
        (tmp_path / "swapped" / name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, tmp_path / "swapped" / name)
    teacher = kerastrain.train(tmp_path / "swapped", tmp_path / "big", val_fraction=0, export=False)
    flags = {"teacher": teacher.run_dir, "distil": True, "epochs": 12, "checkpoint": "last", **STUDENT}
    student = kerastrain.train(tiny_data, tmp_path / "small", **flags)
    answers = kerastrain.load(student.run_dir, checkpoint="last").predict(
        [pile / "red-0.jpg", pile / "blue-2.jpg"]
    )
    assert answers["class_name"].tolist() == ["blue", "red"]


@pytest.mark.thorough
@pytest.mark.parametrize("wins", [False, True])
def test_a_student_is_kept_by_trials_whose_teacher_never_saw_their_images(
    tiny_hub, tiny_data, pile, tmp_path, monkeypatch, wins
):
    fitted, fit_frozen = [], teaching.fit_frozen
    monkeypatch.setattr(
        teaching, "fit_frozen", lambda plan, *rest: fitted.append(plan.rows) or fit_frozen(plan, *rest)
    )
    monkeypatch.setattr(search, "_beats", lambda one, *_: ("teacher" in one.trial.name) == wins)
    run = kerastrain.train(tiny_data, tmp_path / "run", unlabelled=pile, epochs=1, **STUDENT)
    assert kept(run) == ["lenet5 from scratch at 32 px" + ", with a teacher" * wins]
    assert run.total_steps == (48 + 30 * wins) // 8
    folder = RunFolder(run.run_dir)
    plan = teaching.Plan(folder.read_record().config, tiny_data, {}, {})
    outside = np.flatnonzero(trials.trial_folds(plan) != 0).tolist()
    assert [rows.tolist() for rows in fitted] == [outside, *[list(range(48))] * wins]


@pytest.mark.thorough
def test_nothing_that_a_trained_teacher_has_learnt_is_held_out(tiny_photos, tmp_path):
    flags = {"epochs": 1, "test_fraction": 0.25, "val_fraction": 0.25, **STUDENT}
    teacher = kerastrain.train(tiny_photos / "train", tmp_path / "big", split_seed=1, **flags)
    student = kerastrain.train(tiny_photos / "train", tmp_path / "small", teacher=teacher.run_dir, **flags)
    folder = RunFolder(student.run_dir)
    held = DataSet.open(folder.read_record().data.path).catalog("validation", "test")
    assert len(held) >= 20 and not held.among(RunFolder(teacher.run_dir).read_seen().own).any()
    assert folder.read_record().config.choice.distil and not folder.read_record().candidates


@pytest.mark.thorough
@pytest.mark.parametrize("task", TABLES)
def test_tags_and_numbers_are_taught_and_their_gaps_filled(tiny_hub, tmp_path, task):
    data = kerastrain.convert(paint(tmp_path / "painted") / TABLES[task], tmp_path / "shards", task=task)
    pile = paint(tmp_path / "more", 150) / "images"  # Its first 120 pictures are the data's.
    flags = {"unlabelled": pile, "distil": True, "fit_head": True, "epochs": 1, **STUDENT}
    run = kerastrain.train(data, tmp_path / "run", **flags)
    labels, targets = data.catalog("train").labels, lessons(run)
    assert len(labels) < len(targets) <= len(labels) + 30 and np.isfinite(targets).all()
    errors = np.abs(targets[: len(labels)] - labels) / np.nanstd(labels, 0)
    assert np.isnan(labels).any() and 0 < np.nanmean(errors) < 0.3


def test_a_teacher_that_cannot_teach_is_refused_before_training(tiny_data, tiny_run, tiny_photos, tmp_path):
    two = shutil.copytree(tiny_photos, tmp_path / "two", ignore=shutil.ignore_patterns("blue"))
    for data, flags, words in (
        (two, {"teacher": tiny_run}, "Name a run with the same classes"),
        (tiny_data, {"teacher": two}, "holds no trained run"),
        (tiny_data, {"teacher": tiny_run, "freeze": "backbone"}, "steps that train the backbone"),
        (tiny_data, {"unlabelled": tiny_run / "checkpoints"}, "is no folder of images"),
    ):
        with pytest.raises(kerastrain.InputError, match=words):
            kerastrain.train(data, tmp_path / "run", **STUDENT, **flags)
    assert not RunFolder(tmp_path / "run").has_begun()
