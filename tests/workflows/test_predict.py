import csv
import json
import shutil

import keras
import numpy as np
import pytest
from PIL import Image

import kerastrain
from kerastrain.cli.dispatch import dispatch
from kerastrain.config.pipeline import Preprocessing
from kerastrain.errors import InputError
from kerastrain.workflows import predict
from tests.stand_ins import predictor_of

CLASSES = ("=red", "[b]green\x1b[2J", "blue\u2028猫")


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """A folder of good and bad files, and a model that ranks the colour channels."""
    network = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.GlobalAveragePooling2D()])
    trained = predictor_of(network, Preprocessing(image_size=8), CLASSES)
    monkeypatch.setattr(predict, "open_predictor", lambda *_: trained)
    folder = tmp_path / "a, b"
    folder.mkdir()
    Image.new("RGB", (30, 9), (255, 0, 51)).save(folder / "1.png")
    (folder / "2.jpg").write_bytes(b"")
    (folder / "3.png").write_bytes((folder / "1.png").read_bytes()[:50])
    (folder / "4.jpg").write_text("<html>Not found</html>")
    Image.new("RGB", (5, 40), (0, 90, 255)).save(folder / "5.bmp")
    Image.new("L", (8, 8), 7).save(folder / "6.png")
    return folder


@pytest.mark.parametrize("source", ["run_dir", "export_dir"])
def test_original_files_get_evaluations_answers(tiny_run, tiny_photos, tmp_path, source):
    expected = read_csv(tiny_run / "predictions.csv")
    files = [tiny_photos / row["filename"] for row in expected]
    model = {source: tiny_run if source == "run_dir" else tiny_run / "export"}
    rows = kerastrain.predict(files, batch_size=4, **model).rows
    assert [row.top[0].class_name for row in rows] == [row["predicted"] for row in expected]
    confidences = [float(row["confidence"]) for row in expected]
    assert [row.top[0].probability for row in rows] == pytest.approx(confidences, abs=1e-4)


def test_a_cmyk_jpeg_gets_evaluations_answer(tiny_run, tmp_path):
    path = tmp_path / "photos" / "red" / "inks.jpg"
    path.parent.mkdir(parents=True)
    Image.frombytes("CMYK", (80, 80), np.random.default_rng(0).bytes(80 * 80 * 4)).save(path)
    scores = kerastrain.evaluate(tiny_run, data=tmp_path / "photos", output=tmp_path / "out")
    (row,) = kerastrain.predict(path, run_dir=tiny_run).rows
    assert row.top[0].probability == pytest.approx(scores.mean_confidence, abs=1e-6)


@pytest.mark.shared
def test_awkward_formats_get_evaluations_answers(shared_data, tiny_run, tiny_data, tmp_path):
    for name, folder in zip(tiny_data.manifest.classes, ("ordinary", "pngsuite"), strict=False):
        shutil.copytree(shared_data / "formats" / folder, tmp_path / "photos" / name)
    scores = kerastrain.evaluate(tiny_run, data=tmp_path / "photos", on_error="skip", output=tmp_path / "out")
    expected = read_csv(scores.output / "predictions.csv")
    rows = kerastrain.predict(
        [tmp_path / "photos" / row["filename"] for row in expected], run_dir=tiny_run
    ).rows
    assert len(rows) > 161
    confidences = [float(row["confidence"]) for row in expected]
    assert [row.top[0].probability for row in rows] == pytest.approx(confidences, abs=1e-4)


def test_an_unreadable_file_gets_a_row_and_spoils_no_other(photos, tmp_path):
    # In batches of two, the second has no readable image at all.
    result = kerastrain.predict(str(photos), run_dir=tmp_path, output=tmp_path / "out.csv", batch_size=2)
    assert (result.num_files, result.num_errors, result.rows) == (6, 3, [])
    rows = read_csv(tmp_path / "out.csv")
    assert [row["class_id"] for row in rows] == ["0", "", "", "", "2", "0"]
    assert [bool(row["error"]) for row in rows] == [False, True, True, True, False, False]
    assert [rows[0][key] for key in ("class_name", "class_name_2", "class_id_3")] == [
        "'=red",
        CLASSES[2],
        "1",
    ]
    assert float(rows[0]["probability"]) == pytest.approx(np.e / (np.e + np.exp(0.2) + 1))


def test_json_lines_keep_names_exactly(photos, tmp_path):
    (tmp_path / "list.txt").write_text("a, b/5.bmp\ngone.jpg\nnul\0.jpg\na, b\n")
    kerastrain.predict(tmp_path / "list.txt", run_dir=tmp_path, output=tmp_path / "out.JSONL", top_k=9)
    good, *bad = map(json.loads, (tmp_path / "out.JSONL").read_text(encoding="utf-8").splitlines())
    assert (good["class_name"], good["error"]) == (CLASSES[2], None)
    assert tuple(choice["class_name"] for choice in good["top"]) == CLASSES[::-1]
    assert [(row["top"], bool(row["error"])) for row in bad] == [([], True)] * 3


def test_printed_answers_cannot_steer_the_terminal(photos, tmp_path, capsys):
    assert dispatch(["predict", f"--run_dir={tmp_path}", str(photos)]) == 0
    printed = capsys.readouterr().out
    assert "[b]green\\x1b[2J" in printed
    assert "\x1b" not in printed
    assert dispatch(["predict", f"--run_dir={tmp_path}", str(photos / "2.jpg")]) == 2


def test_a_file_is_replaced_only_on_request(photos, tmp_path):
    output = tmp_path / "out.csv"
    output.write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        kerastrain.predict(photos, run_dir=tmp_path, output=output)
    assert output.read_text() == "mine"
    kerastrain.predict(photos, run_dir=tmp_path, output=output, overwrite=True)
    assert len(read_csv(output)) == 6


def test_a_file_that_appears_meanwhile_is_kept(photos, tmp_path, monkeypatch):
    output, classify = tmp_path / "out.csv", predict.classify
    monkeypatch.setattr(predict, "classify", lambda *given: output.write_text("mine") and classify(*given))
    with pytest.raises(InputError, match="--overwrite"):
        kerastrain.predict(photos, run_dir=tmp_path, output=output)
    assert output.read_text() == "mine"


def test_the_longest_file_names_get_heat_maps_of_their_own(tiny_run, tmp_path):
    files = [tmp_path / f"{'é' * 122}{ending}.png" for ending in ("ab", "cd")]
    for file in files:
        Image.new("RGB", (20, 20), "red").save(file)
    heat_maps = kerastrain.predict(files, run_dir=tiny_run, explain=tmp_path / "maps").heat_maps
    assert sorted(heat_maps.values()) == sorted((tmp_path / "maps").glob("é*.heat.png"))
    assert len(set(heat_maps.values())) == 2


def test_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"\.csv or \.jsonl"):
        kerastrain.predict(tmp_path, run_dir=tmp_path, output="out.xlsx")
