"""`report.html`: one file that needs no network."""

import base64
import dataclasses
import functools
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any

import jinja2

from kerastrain.evaluation.findings import findings
from kerastrain.evaluation.report import charts, confusion, curves
from kerastrain.evaluation.report.pictures import Picture
from kerastrain.records.exclusion import as_line
from kerastrain.runs.record import RunRecord
from kerastrain.tasks.single_label.scores import Scores
from kerastrain.text import duration, printable
from kerastrain.version import VERSION

_THRESHOLDS_SHOWN = (0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class Mistake:
    filename: str
    label: str
    predicted: str
    confidence: float
    picture: Picture

    @property
    def line(self) -> str | None:
        return as_line(self.filename)


@dataclass(frozen=True)
class Training:
    """What is known of the run behind the model; nothing, for an export on its own."""

    record: RunRecord | None = None
    metrics: Sequence[Mapping[str, Any]] = ()
    samples: Sequence[tuple[Picture, str]] = ()  # augmented images with their class names


def render(title: str, scores: Scores, mistakes: Sequence[Mistake], training: Training) -> str:
    style, script = _asset("report.css"), _asset("report.js")
    overview = confusion.overview(scores)
    return _template().render(
        title=title,
        scores=scores,
        names=scores.classes,
        findings=findings(scores),
        mistakes=mistakes,
        num_mistakes=int(scores.mistakes[:, 2].sum()),
        grid=confusion.grid(scores),
        overview=overview,
        pairs=scores.mistakes[: 18 if overview else max(5, len(scores.per_class))].tolist(),
        usual=confusion.usual_mistakes(scores),
        reliability=curves.reliability_diagram(scores),
        coverage=curves.coverage_curve(scores),
        thresholds=[row for row in scores.coverage if row.threshold in _THRESHOLDS_SHOWN],
        curves=curves.training_curves(training.metrics, scores.model.get("step")),
        samples=training.samples,
        run=training.record,
        style=style,
        script=script,
        # The page's policy runs this script and no other, should escaping ever fail.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=VERSION,
    )


def setting_text(value: object) -> str:
    """A JSON value as it would be written in a flag."""
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, Mapping):
        return ", ".join(f"{name} {setting_text(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return ",".join(map(setting_text, value))
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


def _asset(name: str) -> str:
    return (resources.files("kerastrain.evaluation.report") / "templates" / name).read_text(encoding="utf-8")


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("kerastrain.evaluation.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["layout"] = charts
    environment.filters.update(
        percent=lambda value, digits=1: f"{value:.{digits}%}",
        fixed=lambda value, digits=3: f"{value:,.{digits}f}",
        grouped=lambda value: f"{value:,.0f}",
        duration=duration,
        setting=setting_text,
        # Spells out controls, such as the one that shows "gpj.exe" backwards.
        name=printable,
    )
    return environment.get_template("report.html")
