"""Flags as text: command lines, flagfiles and packaged recipes."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kerastrain.config.logging import LoggingConfig
from kerastrain.config.options import Flag, require_path
from kerastrain.errors import InputError, suggest
from kerastrain.text import read_text

RECIPES = Path(__file__).resolve().parent.parent / "recipes"
# Flags that say the same thing in other units: the later one cancels the earlier.
_RIVALS = {
    "epochs": ("steps",),
    "steps": ("epochs",),
    "warmup_fraction": ("warmup_epochs", "warmup_steps"),
    "warmup_epochs": ("warmup_steps",),
    "warmup_steps": ("warmup_epochs",),
}
_LINE = re.compile(r"--?(?P<name>\w[\w-]*)(?:\s*=\s*(?P<value>.*)|\s+#.*|\s+(?P<spaced>.+))?")
_QUOTED = re.compile(r"""(?:"(?P<double>(?:[^"]|\\")*)"|'(?P<single>[^']*)')(?:\s+#.*)?""")
_COMMENT = re.compile(r"\s+#(\s.*)?$")


@dataclass(frozen=True)
class Setting:
    name: str
    text: str | None  # None for a bare `--flag`
    place: str = ""  # "FILE, line N: " when it comes from a flagfile


def recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(RECIPES.iterdir()) if path.suffix == ".flags"}


def expand(setting: Setting, parents: Sequence[Path] = ()) -> Iterator[Setting]:
    """Replaces `--flagfile` and `--recipe` by what they hold."""
    if setting.name not in ("flagfile", "recipe"):
        yield setting
        return
    path = _locate(setting, parents)
    if path.resolve() in parents:
        raise InputError(f"{setting.place}{path} includes itself. Remove that line.")
    for number, raw in enumerate(read_text(path).split("\n"), 1):
        line, place = raw.strip(), f"{path}, line {number}: "
        if not line or line.startswith(("#", "//")):
            continue
        match = _LINE.fullmatch(line)
        if not match:
            raise InputError(f"{place}{line[:80]!r} is not a flag. Write one --name=value on each line.")
        text = match["value"] if match["value"] is not None else match["spaced"]
        inner = Setting(match["name"].replace("-", "_"), text and _unquote(text), place)
        yield from expand(inner, [*parents, path.resolve()])


def read_setting(setting: Setting, flags: Mapping[str, Flag]) -> tuple[str, Any] | None:
    """The flag's name and typed value, or None when it is not one of `flags`."""
    name, text = setting.name, setting.text
    if name not in flags:
        negated = flags.get(name.removeprefix("no").removeprefix("_"))
        return (negated.name, False) if negated and negated.hint is bool and text is None else None
    try:
        if text is None and flags[name].hint is not bool:
            raise InputError(f"--{name} needs a value: write --{name}=VALUE.")
        return name, flags[name].read(True if text is None else text)
    except InputError as error:
        raise InputError(f"{setting.place}{error}") from None


def unknown(setting: Setting, known: Sequence[str]) -> InputError:
    hint = suggest(setting.name, [*known, "flagfile", "recipe"], "--") or " --help lists the flags."
    return InputError(f"{setting.place}Unknown flag --{setting.name}.{hint}")


def layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merges values by flag name; later ones win."""
    values: dict[str, Any] = {}
    for layer in layers:
        for name, value in layer.items():
            values[name] = value
            if value is not None:
                values |= dict.fromkeys(_RIVALS.get(name, ()))
    return values


def with_files(options: Mapping[str, Any], flags: Mapping[str, Flag]) -> dict[str, Any]:
    """Types keyword arguments, and puts them over what `recipe` and `flagfile` among them hold."""
    layers = []
    for kind in ("recipe", "flagfile"):
        for setting in expand(Setting(kind, str(options[kind]))) if options.get(kind) else ():
            if read := read_setting(setting, flags):
                layers.append(dict([read]))
            elif setting.name not in LoggingConfig().values():
                raise unknown(setting, list(flags))
    for name, value in options.items():
        if name in flags:
            layers.append({name: flags[name].read(value)})
        elif name not in ("recipe", "flagfile"):
            raise unknown(Setting(name, None), list(flags))
    return layered(*layers)


def as_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | tuple):
        return ",".join(map(as_text, value))
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return "" if value is None else str(value)


def as_flagfile(values: Mapping[str, Any]) -> str:
    """Text that reads back as `values`."""
    lines = []
    for name, value in values.items():
        text = as_text(value)
        if text != text.strip() or not text.isprintable() or _unquote(text) != text:
            text = "json:" + json.dumps(text)
        lines.append(f"--{name}={text}\n")
    return "".join(lines)


def _unquote(text: str) -> str:
    # Plain quotes keep backslashes, for Windows paths; only the `json:` form has escapes.
    if text.startswith('json:"'):
        try:
            return json.loads(text.removeprefix("json:"))
        except ValueError:
            return text
    if quoted := _QUOTED.fullmatch(text):
        return quoted["double"] if quoted["double"] is not None else quoted["single"]
    return _COMMENT.sub("", text)


def _locate(setting: Setting, parents: Sequence[Path]) -> Path:
    if not setting.text:
        raise InputError(f"{setting.place}--{setting.name} needs a value: write --{setting.name}=VALUE.")
    if setting.name == "recipe":
        known = recipes()
        if setting.text not in known:
            raise InputError(
                f"{setting.place}--recipe: there is no recipe {setting.text!r}.{suggest(setting.text, known)}"
                " `kerastrain recipes` lists them; --flagfile takes a path."
            )
        return known[setting.text]
    path = Path(setting.text).expanduser()
    if parents and not path.exists() and (parents[-1].parent / path).exists():
        return parents[-1].parent / path
    require_path("flagfile", path)
    return path
