"""The report, read by a parser and by a real browser."""

import dataclasses
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from scipy.special import expit

from kerastrain.cli.evaluate import draw
from kerastrain.config.decisions import DecisionConfig
from kerastrain.report import Gallery, Mistake
from kerastrain.reports import page
from kerastrain.runs.record import RunData, RunRecord, Trial
from kerastrain.sources.corrections import as_line
from kerastrain.sources.finder import Names
from kerastrain.tasks import Classes, Numbers, Tags, read_task, task_for
from kerastrain.text import printable
from tests.browser import Browser
from tests.evaluation.made_up import AWKWARD_NAMES, answered, answers, drawn, outcomes_of, report_of

FILENAMES = (*AWKWARD_NAMES, "  spaced  ", "#1/a.jpg", "very_long_" * 20)
METRICS = [
    {"kind": "train", "step": step, "loss": 1 / step, "accuracy": 0.5, "learning_rate": 0.1}
    | {"loss_scale": 1024, "images_per_second": 900}
    for step in range(1, 9)
]
ROWS = ".sortable tbody tr"


def of_classes(names, count=400, skill=3.0):
    outcomes = outcomes_of(*answers(len(names), count, skill=skill), names)
    return report_of(task_for(Classes(tuple(names))), outcomes)


def of_a_gate(names):
    logits, labels = answers(len(names), 300)
    config = DecisionConfig(positive_class=names[0], target_recall=0.95)
    task = task_for(Classes(tuple(names))).fitted(2 * logits, labels, config)
    return report_of(task, answered(task, 2 * logits, labels))


def of_tags(names):
    """The last tag is the hardest."""
    random = np.random.default_rng(0)
    logits = random.normal(-1, [6] * (len(names) - 1) + [1], (150, len(names)))
    targets = np.float32(random.random(logits.shape) < expit(logits))
    task = task_for(Tags(tuple(names))).fitted(logits, targets, DecisionConfig(target_recall=0.5))
    return report_of(task, answered(task, logits, targets))


def of_numbers(names, margin=30.0):
    """Values from 0 to 99, which are answered 1 too high below 80, and 5 too low from there on."""
    truth = np.tile(np.arange(100.0)[:, None], len(names))
    task = read_task(names, {"name": Numbers.task, "margins": [margin] * len(names)})
    return report_of(task, answered(task, truth + np.where(truth < 80, 1, -5), truth))


def with_files(report, filenames):
    mistakes = [Mistake(0, name, filenames[0], filenames[1], "90%") for name in filenames]
    return dataclasses.replace(report, galleries=[Gallery("Mistakes", mistakes, len(mistakes))])


class Markup(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags = []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))


@pytest.mark.parametrize("report", [of_classes, of_a_gate, of_tags, of_numbers])
def test_users_text_adds_no_markup(report):
    def structure(names):
        page = drawn(with_files(report(names), names), names[0])
        return [(tag, list(attributes)) for tag, attributes in Markup(page).tags]

    assert structure(AWKWARD_NAMES) == structure(["x" * len(name) for name in AWKWARD_NAMES])


def test_nothing_is_fetched():
    text = drawn(of_classes("abcde"), metrics=METRICS)
    links = [
        value for _, found in Markup(text).tags for name, value in found.items() if name in ("src", "href")
    ]
    assert links
    assert all(link.startswith(("data:image/", "#")) for link in links)
    assert not re.search(r"url\(|@import|https?:", text)


def test_flags_show_no_folder_of_the_user():
    settings = {"data": "/home/ann/secret/photos", "run_dir": "s3://secret/runs/a", "exclude": "bad.txt"}
    text = drawn(of_classes("ab"), settings=settings)
    assert "secret" not in text and "/photos" in text and "bad.txt" in text


@pytest.mark.parametrize("weights", ["/home/ann/my secret/dino", "s3://secret/dino", "facebook/dino"])
def test_candidates_show_no_folder_of_the_user(weights):
    tried = Trial(f"frozen {weights} at 224 px")
    record = RunRecord(settings={}, data=RunData("", "0", ("a", "b")), candidates=(tried,))
    text = page.render("run", dataclasses.replace(of_classes("ab"), galleries=[]), {}, page.Training(record))
    shown = weights if weights.startswith("facebook") else "\N{HORIZONTAL ELLIPSIS}/dino"
    assert "secret" not in text and f"frozen {shown} at 224 px" in text


@pytest.mark.parametrize("num_classes", [2, 30])
def test_a_perfect_model_has_a_report(num_classes):
    assert "Every answer was right" in drawn(of_classes(list(map(str, range(num_classes))), 3, skill=30))


def test_the_terminal_starts_with_the_verdict_and_shows_only_the_weakest_of_many(capsys):
    draw(dataclasses.replace(of_a_gate([f"c\n{n}" for n in range(25)]), lead="Scored."))
    verdict, gate, classes, _ = (part.splitlines() for part in capsys.readouterr().out.split("\n\n"))
    assert len(verdict) == 2 and verdict[0].startswith("Caught ") and gate[0].startswith("Threshold")
    assert classes[0] == "The weakest 10 of 25:" and len(classes) == 3 + 10 + 1


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("browser")) as browser:
        yield browser


@pytest.fixture
def show(browser, tmp_path):
    def show(report, width=1280, text="run", name="report.html"):
        (tmp_path / name).write_text(drawn(report, text, METRICS), "utf-8")
        return browser.open(tmp_path / name, width)

    return show


@pytest.mark.parametrize("report", [of_classes, of_a_gate, of_tags, of_numbers])
def test_it_fits_a_phone_and_a_desk_and_hides_no_row_or_column(show, report):
    names = [*AWKWARD_NAMES, "unbroken" * 30, *(f"name {number}" for number in range(24))]
    tab = show(with_files(report(names), FILENAMES), text=names[0])
    assert tab.js("document.title").startswith(names[0])
    assert tab.texts(f"{ROWS} td:first-child") == [printable(name) for name in names]
    for width in (360, 800, 1280):
        tab.resize(width)
        assert tab.overflow() == 0, width
        assert min(tab.js("[...document.images].map((image) => image.naturalWidth)")) > 0
        assert min(tab.js("[...document.querySelectorAll('svg')].map((chart) => chart.clientWidth)")) > 230
        hidden = tab.js(
            """[...document.querySelectorAll('.card:not(.matrix) td:not(:empty)')].filter((cell) => {
              const [own, card] = [cell, cell.closest('.card')].map((one) => one.getBoundingClientRect());
              return !own.width || own.right > card.right || own.bottom > card.bottom;
            }).map((cell) => cell.textContent)"""
        )
        assert hidden == [], width


def test_a_gates_verdict_comes_first_and_its_table_next_and_the_words_are_plain(show):
    tab = show(of_a_gate(["defect", "ok"]), 360)
    _, verdict, *_ = tab.js("document.body.innerText").replace("\n\n", "\n").splitlines()
    assert re.fullmatch(r"Caught \d+ of \d+ 'defect' images; rejected \d+ of \d+ others; .*95%\.", verdict)
    assert tab.texts("h2")[:2] == ["Decisions", "Caught against rejected"]
    assert tab.texts("#caught-against-rejected code") == ["--threshold", "--target_recall"]
    assert "less sure than the network's own" in tab.texts("#decisions")[0]
    assert not re.search("temperature|out.of.fold", tab.js("document.body.innerText"))


def test_classes_name_one_weakest_class(show):
    """Class a is the least recognised, though b, which takes its images, has the worst precision."""
    labels, predicted = (
        np.repeat([0, 0, 1, 2], [100, 100, 20, 200]),
        np.repeat([0, 1, 1, 2], [100, 100, 20, 200]),
    )
    task = task_for(Classes(("a", "b", "c")))
    tab = show(report_of(task, answered(task, 3 * np.eye(3)[predicted], labels)))
    assert "The weakest class is 'a'" in tab.texts("#summary .findings")[0]
    assert tab.texts("#curves td:first-child") == ["mean of classes", "a"]


def test_tags_have_intervals_and_a_weakest(show):
    tab = show(of_tags(["sea", "sand", "fog"]))
    assert re.fullmatch(
        r"Mean average precision0\.\d+95% interval 0\.\d+ to 0\.\d+",
        tab.js("document.querySelector('.tile').textContent"),
    )
    assert "The weakest tag is 'fog'" in tab.texts("#summary .findings")[0]
    assert all(re.fullmatch(r"\d\.\d+ to \d\.\d+", cell) for cell in tab.texts(f"{ROWS} td:nth-child(6)"))


@pytest.mark.parametrize("margin", [30.0, None])
def test_numbers_have_errors_by_range_and_a_dashed_line_where_one_is_described(show, margin):
    tab = show(of_numbers(["grams"], margin))
    cells = tab.texts("#errors tbody td")
    assert (cells[:4], cells[-4:]) == (["0 to 19", "20", "1", "1"], ["80 to 99", "20", "5", "-5"])
    lines = tab.js("document.querySelectorAll('#errors path.guide').length")
    assert lines == ("dashed line" in tab.texts("#errors .note")[0]) == (margin is not None)


def test_ticks_outlive_a_reload_and_a_second_tab_and_are_saved_exactly(show):
    report = with_files(of_classes("ab"), (*FILENAMES, "two\nlines"))
    first, second = show(report, 360), show(report)
    assert first.texts("#mistakes button") == ["Save list"]
    for number in range(1, len(FILENAMES)):
        (first if number % 2 else second).click("[data-line]", number)
    first.reload()
    first.click("#save")
    assert first.downloaded() == ("exclude.txt", "".join(f"{as_line(name)}\n" for name in FILENAMES[1:]))
    assert show(report, text="another run", name="other.html").texts("#ticked") == ["0 ticked"]


def test_a_picture_is_enlarged_and_not_ticked(show):
    tab = show(of_classes("abc"))
    tab.click("#mistakes img")
    assert tab.js("document.querySelector('#zoom img').clientWidth") > 600
    assert tab.texts("#ticked") == ["0 ticked"]


def test_a_thousand_classes_can_be_sorted_searched_and_pointed_at(show):
    tab = show(of_classes([f"class {label}" for label in range(1000)], 3000, skill=7))
    tab.click(".sortable th:nth-child(5) button")
    scores = [float(text) for text in tab.texts(f"{ROWS} td:nth-child(5)") if text]
    assert len(set(scores)) > 5 and scores == sorted(scores)
    tab.click(".sortable input")
    tab.type("CLASS 99")
    assert len(tab.texts(ROWS)) == 11
    tab.click("#map")
    assert re.match(r"class (49|50)\d → class (49|50)\d: \d", tab.texts("#map-note")[0])
    tab.resize(360)
    assert tab.overflow() == 0


def test_full_paths_lose_their_place_and_still_name_their_images():
    names = ["/home/ann/parts/ok/1.jpg", "/home/ann/parts/bad/1.jpg", "near/2.jpg"]
    cut = page.without_place(names)
    assert cut == ["parts/ok/1.jpg", "parts/bad/1.jpg", "near/2.jpg"]
    assert [list(Names(lambda: names).matches(one)) for one in cut] == [[name] for name in names]
