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

from kerastrain import charts
from kerastrain.evaluation.findings import cross_validated, findings
from kerastrain.records.exclusion import as_line
from kerastrain.reports import curves
from kerastrain.reports.pictures import Picture, data_url
from kerastrain.runs.record import RunRecord
from kerastrain.tasks.results import Mistake, Scores
from kerastrain.text import duration, printable
from kerastrain.version import VERSION


@dataclass(frozen=True)
class Training:
    """What is known of the run behind the model; nothing, for an export on its own."""

    record: RunRecord | None = None
    metrics: Sequence[Mapping[str, Any]] = ()
    samples: Sequence[tuple[Picture, str]] = ()  # augmented images with their labels


def render(
    title: str, scores: Scores, mistakes: Sequence[tuple[Mistake, Picture]], training: Training
) -> str:
    """Fills the task's own template, which extends the shared `report.html`."""
    values = {
        "title": title,
        "scores": scores,
        "names": scores.classes,
        "findings": findings(scores),
        "folded": cross_validated(scores),
        "mistakes": mistakes,
        "curves": curves.training_curves(training.metrics, scores.model.get("step"), scores.curves),
        "samples": training.samples,
        "run": training.record,
    }
    return fill(f"{scores.task}/report.html", ["report.css"], "report.js", **{**scores.page(), **values})


def fill(template: str, styles: Sequence[str], script_name: str, /, **values: Any) -> str:
    """A page with its styles and its script inside."""
    style, script = "".join(map(_asset, styles)), _asset(script_name)
    # The page's policy runs this script and no other, should escaping ever fail.
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    parts = {"style": style, "script": script, "script_hash": script_hash, "version": VERSION}
    return _environment().get_template(template).render(values | parts)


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
    return (resources.files("kerastrain.reports") / "templates" / name).read_text(encoding="utf-8")


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(
            [
                jinja2.PackageLoader("kerastrain.reports"),
                jinja2.PackageLoader("kerastrain", "tasks"),
            ]
        ),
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
        data_url=data_url,
        exclusion_line=as_line,
        setting=setting_text,
        # Spells out controls, such as the one that shows "gpj.exe" backwards.
        name=printable,
    )
    return environment
