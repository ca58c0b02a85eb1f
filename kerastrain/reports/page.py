"""`report.html`: one file that needs no network."""

import base64
import dataclasses
import functools
import hashlib
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup, escape

from kerastrain import charts
from kerastrain.report import Mistake, Report
from kerastrain.reports import curves
from kerastrain.reports.pictures import Picture, data_url
from kerastrain.runs.record import RunRecord
from kerastrain.sources.corrections import as_line
from kerastrain.text import duration, printable
from kerastrain.version import VERSION


@dataclass(frozen=True)
class Training:
    """What is known of the run behind the model; nothing, for an export on its own."""

    record: RunRecord | None = None
    metrics: Sequence[Mapping[str, Any]] = ()
    samples: Sequence[tuple[Picture, str]] = ()  # augmented images with their labels
    step: int | None = None  # of the weights that were scored


def render(title: str, report: Report, pictures: Mapping[Mistake, Picture], training: Training) -> str:
    """Draws a report of any task. `pictures` has one for each of `report.mistakes`."""
    settings = training.record.settings if training.record else {}
    values = {
        "title": title,
        "report": report,
        "pictures": pictures,
        "curves": curves.training_curves(training.metrics, training.step, report.curves),
        "samples": training.samples,
        "run": training.record,
        "settings": {flag: _without_folders(value) for flag, value in settings.items()},
        # Pages on disk share one store in the browser, so each keeps its ticks under a key of its own.
        "key": hashlib.sha256(ascii((title, report.facts, report.mistakes)).encode()).hexdigest()[:16],
    }
    return fill("report.html", "report.js", **values)


def fill(template: str, script_name: str, /, **values: Any) -> str:
    """A page with its script inside, whose pictures can be enlarged."""
    folder = resources.files("kerastrain.reports") / "templates"
    script = "".join((folder / name).read_text(encoding="utf-8") for name in (script_name, "zoom.js"))
    # The page's policy runs this script and no other, should escaping ever fail.
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    parts = {"script": script, "script_hash": script_hash, "version": VERSION}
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


def without_place(filenames: Sequence[str]) -> list[str]:
    """Cuts a table's full paths at the last folder that they share. --exclude finds them by their endings."""
    full = {name: name.lstrip("/") for name in filenames if re.match("/|[A-Za-z]:/", name)}
    place = posixpath.dirname(posixpath.commonpath([*map(posixpath.dirname, full.values())] or [""]))
    return [full[name].removeprefix(place).lstrip("/") if name in full else name for name in filenames]


def _without_folders(value: object) -> object:
    """Cuts a text's full path or address to its last name, since a report is passed on to other people."""
    if not isinstance(value, str):
        return value
    return re.sub(r"(?<!\S)(\w+:/)?/(.*/)?(?=[^/])", "\N{HORIZONTAL ELLIPSIS}/", value)


def _with_flags(text: str) -> Markup:
    """Sets the flags of a sentence as code, so that no line ends between their two dashes."""
    return Markup(re.sub(r"--[a-z_]+", r"<code>\g<0></code>", str(escape(printable(text)))))


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("kerastrain.reports"),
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
        sentence=_with_flags,
        without_folders=_without_folders,
        # Spells out controls, such as the one that shows "gpj.exe" backwards.
        name=printable,
    )
    return environment
