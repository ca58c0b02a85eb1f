"""Flags as text: command lines, flagfiles and packaged recipes.

absl parses the flags. Flagfiles are expanded before it sees them, because it reads them only in the
locale's encoding, knows no quotes or trailing comments, and cannot say on which line a mistake is.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from absl import flags as absl_flags

from kerastrain import storage
from kerastrain.config.commands import COMMANDS, flags_of
from kerastrain.config.logging import LoggingConfig
from kerastrain.config.options import Flag, Options
from kerastrain.errors import InputError, suggest
from kerastrain.text import read_text

RECIPES = Path(__file__).resolve().parent.parent / "recipes"
# Flags that set the same thing in different ways: the later one cancels the earlier.
_RIVALS = {
    "epochs": ("steps",),
    "steps": ("epochs",),
    "target_recall": ("target_precision", "threshold"),
    "target_precision": ("target_recall", "threshold"),
    "threshold": ("target_recall", "target_precision"),
    "positive_class": ("good_class",),
    "good_class": ("positive_class",),
    "warmup_fraction": ("warmup_epochs", "warmup_steps"),
    "warmup_epochs": ("warmup_steps",),
    "warmup_steps": ("warmup_epochs",),
}
# These say how to read the other flags, and take a value.
_DIRECTIVES = ("undefok", "recipe", "flagfile")
_LINE = re.compile(r"--?(?P<name>\w[\w-]*)(?:\s*=\s*(?P<value>.*)|\s+#.*|\s+(?P<spaced>.+))?")
_QUOTED = re.compile(r"""(?:"(?P<double>(?:[^"]|\\")*)"|'(?P<single>[^']*)')(?:\s+#.*)?""")
_COMMENT = re.compile(r"\s+#(\s.*)?$")


def recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(RECIPES.iterdir()) if path.suffix == ".flags"}


def parse(arguments: Sequence[str], flags: Mapping[str, Flag]) -> tuple[dict[str, Any], list[str]]:
    """Returns the typed values that were given, by flag name, and the bare arguments. Later flags win."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    located = list(_expanded(_joined(arguments[:end], flags), flags))
    places = dict(reversed(located))
    layers: list[dict[str, Any]] = []

    class Recording(absl_flags.Flag):
        def parse(self, argument: Any) -> None:
            try:
                layers.append({self.name: flags[self.name].read(argument)})
            except InputError as error:
                raise InputError(places.get(f"--{self.name}={argument}", "") + str(error)) from None

    parser = absl_flags.FlagValues()
    for name, flag in flags.items():
        parser[name] = Recording(
            absl_flags.ArgumentParser(), None, name, None, flag.rules.help, boolean=flag.hint is bool
        )
    try:
        bare = parser(["kerastrain", *(argument for argument, _ in located), *arguments[end:]])[1:]
    except absl_flags.UnrecognizedFlagError as error:
        raise _unknown(error.flagname, flags, places[error.flagvalue]) from None
    return layered(*layers), bare


def with_files(options: Mapping[str, Any], config: type[Options]) -> dict[str, Any]:
    """Types keyword arguments, and puts them over what `recipe` and `flagfile` among them hold."""
    arguments = [f"--{name}={as_text(options[name])}" for name in _DIRECTIVES if options.get(name)]
    filed, _ = parse(arguments, flags_of(config))
    # A Python program sets up its own logging.
    layers = [{name: value for name, value in filed.items() if name not in LoggingConfig().values()}]
    flags = {flag.name: flag for flag in config.flags()}
    for name, value in options.items():
        if name in flags:
            layers.append({name: flags[name].read(value)})
        elif name not in _DIRECTIVES:
            raise _unknown(name, flags)
    return layered(*layers)


def layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merges values by flag name; later ones win."""
    values: dict[str, Any] = {}
    for layer in layers:
        for name, value in layer.items():
            values[name] = value
            if value is not None:
                values |= dict.fromkeys(_RIVALS.get(name, ()))
    return values


def as_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | tuple):
        return ",".join(map(as_text, value))
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return "" if value is None else f"{value}"


def as_flagfile(values: Mapping[str, Any]) -> str:
    """Text that reads back as `values`."""
    lines = []
    for name, value in values.items():
        text = as_text(value)
        if text != text.strip() or not text.isprintable() or _unquote(text) != text:
            text = "json:" + json.dumps(text)
        lines.append(f"--{name}={text}\n")
    return "".join(lines)


def _joined(arguments: Sequence[str], flags: Mapping[str, Flag]) -> Iterator[tuple[str, str]]:
    """Makes one argument of a flag and the value after it. absl would not for `--switch false`."""
    rest = list(arguments)
    while rest:
        argument = rest.pop(0)
        if argument.startswith("-") and "=" not in argument and rest and not rest[0].startswith("--"):
            takes_value = _takes_value(argument.lstrip("-").replace("-", "_"), flags)
            if takes_value or rest[0].lower() in ("true", "false"):
                argument += "=" + rest.pop(0)
        yield argument, ""


def _expanded(
    located: Iterable[tuple[str, str]], flags: Mapping[str, Flag], parents: Sequence[Path] = ()
) -> Iterator[tuple[str, str]]:
    """Yields each argument in absl's spelling, with its place, and the flags of files in place of them."""
    for argument, place in located:
        if not argument.startswith("-") or argument == "-":
            yield argument, place
            continue
        name, equals, text = argument.lstrip("-").partition("=")
        name = re.sub("^no_", "no", name.replace("-", "_"))
        if _takes_value(name, flags) and not (text if name in ("recipe", "flagfile") else equals):
            raise InputError(f"{place}--{name} needs a value: write --{name}=VALUE.")
        if equals and name not in flags and _has(flags, name):
            raise InputError(f"{place}--{name} takes no value. Write it alone, or --{name[2:]}=false.")
        if name in ("recipe", "flagfile"):
            path = _recipe(text, place) if name == "recipe" else _locate(text, parents)
            if path.resolve() in parents:
                raise InputError(f"{place}{path} includes itself. Remove that line.")
            yield from _expanded(_lines(path), flags, [*parents, path.resolve()])
        # One flagfile may serve several commands, so it may hold the flags of others.
        elif not place or _has(flags, name) or not _owner(name):
            yield f"--{name}{equals}{text}", place


def _takes_value(name: str, flags: Mapping[str, Flag]) -> bool:
    return flags[name].hint is not bool if name in flags else name in _DIRECTIVES


def _has(flags: Mapping[str, Flag], name: str) -> bool:
    """Whether `name` is one of `flags`, or turns off a switch among them."""
    switch = flags.get(name.removeprefix("no"))
    return name in flags or (switch is not None and switch.hint is bool)


def _owner(name: str) -> str | None:
    return next((owner for owner, command in COMMANDS.items() if _has(command.flags(), name)), None)


def _unknown(name: str, flags: Mapping[str, Flag], place: str = "") -> InputError:
    hint = suggest(name, [*flags, *_DIRECTIVES], "--") or " --helpfull lists the flags."
    if name in LoggingConfig().values():
        return InputError(f"--{name} is for the command line. In Python, set up the `kerastrain` logger.")
    if owner := _owner(name):
        return InputError(f"--{name} is a flag of `{owner}`, not of this command.{hint}")
    return InputError(f"{place}Unknown flag --{name}.{hint}")


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    for number, raw in enumerate(read_text(path).split("\n"), 1):
        line, place = raw.strip(), f"{path}, line {number}: "
        if not line or line.startswith(("#", "//")):
            continue
        match = _LINE.fullmatch(line)
        if not match:
            raise InputError(f"{place}{line[:80]!r} is not a flag. Write one --name=value on each line.")
        text = match["value"] if match["value"] is not None else match["spaced"]
        yield f"--{match['name']}" + ("" if text is None else f"={_unquote(text)}"), place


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


def _recipe(name: str, place: str) -> Path:
    known = recipes()
    if name not in known:
        raise InputError(
            f"{place}--recipe: there is no recipe {name!r}.{suggest(name, known)}"
            " `kerastrain recipes` lists them; --flagfile takes a path."
        )
    return known[name]


def _locate(name: str, parents: Sequence[Path]) -> Path:
    """Finds a flagfile from the current folder, or else beside the flagfile that names it."""
    path = storage.locate("flagfile", name)
    if parents and not path.exists() and (parents[-1].parent / path).exists():
        return parents[-1].parent / path
    storage.require_path("flagfile", path)
    return path
