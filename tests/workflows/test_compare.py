import dataclasses
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

import kerastrain
from kerastrain.cli import compare as command
from kerastrain.errors import InputError
from kerastrain.evaluation import results
from kerastrain.inference.provenance import Provenance
from kerastrain.runs.record import Cost
from kerastrain.tasks import Classes, task_for
from tests.stand_ins import write_record


def write_results(folder, wrong, images=range(100), name="={}.jpg", seen=(), groups=None):
    """Results in which exactly the images in `wrong` are missed."""
    answers = np.log([[0.1, 0.9] if image in wrong else [0.9, 0.1] for image in images])
    outputs, names = {"log_probabilities": answers, "class_id": answers.argmax(1)}, map(name.format, images)
    outcomes = task_for(Classes(("cat", "dog"))).decision.collect(
        [(outputs, np.zeros(len(images), int), [*names])]
    )
    outcomes, model = dataclasses.replace(outcomes, groups=groups), Provenance(step=7, data_fingerprint="0")
    evaluation = results.Evaluation(
        scores=outcomes.scores("test"), model=model, seen_in_training=len(seen), output=folder
    )
    results.write_seen(folder, outcomes.filenames, np.isin(images, seen))
    results.write_results(evaluation, outcomes, "")
    return folder


def write_run(folder, wrong, step_ms=10.0, settings=(), **more):
    settings = {"run_dir": str(folder), "model": "lenet", "precision": "float32", **dict(settings)}
    write_record(folder, settings, cost=Cost(step_ms=step_ms))
    return write_results(folder, wrong, **more)


@pytest.fixture
def pair(tmp_path):
    return [
        write_run(tmp_path / "full", range(20), 232.0),
        write_run(tmp_path / "[red]mixed", range(18, 24), 192.0, {"precision": "mixed_float16"}),
    ]


def test_the_difference_is_tested_on_the_examples_that_changed(pair):
    comparison = kerastrain.compare(pair)
    assert comparison.flags == {"precision": ["float32", "mixed_float16"]}
    assert [(run.name, run.scores.accuracy) for run in comparison.runs] == [
        ("full", 0.8),
        ("[red]mixed", 0.94),
    ]
    (difference,) = comparison.differences
    assert (difference.gained, difference.lost, difference.change) == (18, 4, 0.14)
    assert difference.p_value == pytest.approx(stats.binomtest(18, 22).pvalue)
    assert difference.significant


def test_the_command_prints_the_table_without_tensorflow(pair):
    program = (
        "import sys; from kerastrain.cli.dispatch import dispatch; "
        "sys.exit(dispatch(sys.argv[1:]) or 'tensorflow' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program, "compare", *pair], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    for line in (
        "--precision float32 mixed_float16",
        "Accuracy 80.0% 94.0%",
        "Step time 232.0 ms 192.0 ms",
    ):
        assert line in lines
    assert "[red]mixed against full: significantly better" in done.stdout
    assert "Training time" not in done.stdout


def test_examples_are_paired_by_name_not_by_row(tmp_path, pair, capsys):
    other = write_run(tmp_path / "other", range(20), images=range(149, 9, -1))
    comparison = kerastrain.compare([pair[0], other])
    (difference,) = comparison.differences
    assert (difference.num_examples, difference.gained, difference.lost) == (90, 0, 0)
    command.show(comparison)
    assert "no significant difference" in capsys.readouterr().out


@pytest.mark.parametrize("grouped", ["a", "b"])
def test_luck_with_a_few_patients_makes_no_winner(tmp_path, grouped, capsys):
    patients = np.arange(300) // 10
    runs = [
        write_run(tmp_path / name, wrong, images=range(300), groups=patients if name == grouped else None)
        for name, wrong in (("a", range(100)), ("b", range(100, 150)))
    ]
    comparison = kerastrain.compare(runs)
    (difference,) = comparison.differences
    assert stats.binomtest(difference.gained, difference.gained + difference.lost).pvalue < 1e-4
    assert (difference.num_groups, difference.significant) == (30, False)
    command.show(comparison)
    assert "300 images in 30 group(s)" in capsys.readouterr().out


def test_holm_by_hand(tmp_path):
    runs = [write_run(tmp_path / str(gained), range(gained, 20)) for gained in (0, 6, 8, 1)]
    found = [difference.p_value for difference in kerastrain.compare(runs).differences]
    assert found == pytest.approx([2 * 2**-5, 3 * 2**-7, 1])


def test_repeated_file_names_each_count(tmp_path):
    runs = [write_run(tmp_path / name, wrong, name="same") for name, wrong in (("a", [3]), ("b", [4, 5]))]
    (difference,) = kerastrain.compare(runs).differences
    assert (difference.num_examples, difference.gained, difference.lost) == (100, 1, 2)


def test_several_runs_are_adjusted_for_and_other_images_are_not_tested(tmp_path, pair, capsys):
    elsewhere = write_run(tmp_path / "elsewhere", [], name="other {}")
    comparison = kerastrain.compare([*pair, write_run(tmp_path / "near", range(19)), elsewhere])
    assert comparison.differences[0].p_value == pytest.approx(2 * stats.binomtest(18, 22).pvalue)
    assert [difference.significant for difference in comparison.differences] == [True, False, False]
    command.show(comparison)
    assert "elsewhere against full: not tested" in capsys.readouterr().out


def test_three_shared_images_support_no_conclusion(tmp_path, pair, capsys):
    comparison = kerastrain.compare([pair[0], write_run(tmp_path / "other", [], images=range(-97, 3))])
    assert not comparison.differences[0].significant
    command.show(comparison)
    shown = capsys.readouterr().out
    assert "not tested, since they share only 3 image(s)" in shown
    assert "Accuracy +" not in shown and "paired test" not in shown


def test_training_images_are_named_first_and_left_out_of_the_test(tmp_path, pair, capsys):
    comparison = kerastrain.compare([pair[0], write_run(tmp_path / "leaky", [], seen=range(19))])
    (difference,) = comparison.differences
    assert (difference.num_examples, difference.gained, difference.significant) == (81, 1, False)
    command.show(comparison)
    assert capsys.readouterr().out.startswith("Warning: leaky was trained on 19 of the 100 images")


def test_a_score_on_training_images_alone_is_not_tested(tmp_path, pair):
    comparison = kerastrain.compare([pair[0], write_run(tmp_path / "leaky", [], seen=range(100))])
    (difference,) = comparison.differences
    assert (difference.num_examples, difference.seen_in_training, difference.significant) == (0, 100, False)
    command.show(comparison)


def test_evaluation_folders_bring_their_runs_flags_and_names(pair):
    comparison = kerastrain.compare([write_results(run / "evaluations" / "new-all", []) for run in pair])
    assert [run.name for run in comparison.runs] == ["full", "[red]mixed"]
    assert list(comparison.flags) == ["precision"]


def test_missing_or_edited_results_are_named(tmp_path, pair):
    table = pair[1] / "predictions.csv"
    table.write_bytes(b"".join(table.read_bytes().splitlines(keepends=True)[:-1]))
    with pytest.raises(InputError, match=r"predictions\.csv does not agree"):
        kerastrain.compare(pair)
    (pair[1] / "eval.json").unlink()
    with pytest.raises(InputError, match="kerastrain eval --run_dir"):
        kerastrain.compare(pair)
    with pytest.raises(InputError, match="holds no results"):
        kerastrain.compare([pair[0], tmp_path])


@pytest.mark.parametrize(("epochs", "shown"), [(0, []), (1, ["batch_size"])])
def test_a_batch_size_is_shown_only_if_a_run_took_steps(tmp_path, epochs, shown):
    runs = [write_run(tmp_path / str(n), [], settings={"epochs": epochs, "batch_size": n}) for n in (8, 16)]
    assert list(kerastrain.compare(runs).flags) == shown
