"""Flags as text: command lines, flagfiles and packaged recipes.

absl parses the flags. Flagfiles are read here, because absl reads them only in the locale's encoding, knows
no quotes or trailing comments, and cannot say on which line a mistake is.
"""

import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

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
_INCLUDE = re.compile(r"--?(?P<name>recipe|flagfile)(?:=(?P<value>.*))?", re.DOTALL)
_LINE = re.compile(r"--?(?P<name>\w[\w-]*)(?:\s*=\s*(?P<value>.*)|\s+#.*)?")
_QUOTED = re.compile(r"""(?:"(?P<double>(?:[^"]|\\")*)"|'(?P<single>[^']*)')(?:\s+#.*)?""")
_COMMENT = re.compile(r"\s+#(\s.*)?$")
_FROM_A_SHELL = re.compile(r"\s(--\w+=|\\$)")  # a second flag, or a mark that the line goes on
# What the run.flags of a released run may hold, and a flagfile therefore still can. It is passed over.
_RETIRED = re.compile(r"^--conversion_version=\d$|(?<=^--pretrained=)hf[_-]hub:")


class _Argument(NamedTuple):
    text: str
    place: str = ""  # starts a message about a flagfile's line


def recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(RECIPES.iterdir()) if path.suffix == ".flags"}


def parse(arguments: Sequence[str], flags: Mapping[str, Flag]) -> tuple[dict[str, Any], list[str]]:
    """Returns the typed values that were given, by flag name, and the bare arguments. Later flags win."""
    expanded = list(_expanded(map(_Argument, arguments), flags))
    places = dict(reversed(expanded))
    layers: list[dict[str, Any]] = []

    class Recording(absl_flags.Flag):
        def parse(self, argument: Any) -> None:
            if argument.startswith("--") and argument in places:  # absl would take the next flag for a value.
                raise _needs_value(self.name)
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
        bare = parser(["kerastrain", *(argument.text for argument in expanded)])[1:]
    except absl_flags.UnrecognizedFlagError as error:
        raise _unknown(error.flagname, flags, places[error.flagvalue]) from None
    except InputError:
        raise
    except (absl_flags.Error, ValueError) as error:
        raise InputError(f"{error}. Write --name=value, or for a switch --name or --noname.") from None
    for before, word in itertools.pairwise(arguments):
        if word in bare and word.lower() in ("true", "false") and before.lstrip("-") in flags:
            raise InputError(f"A switch takes its value after '=': write {before}={word}.")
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
    """Returns the text of a flagfile that reads back as `values`."""
    lines = []
    for name, value in values.items():
        text = as_text(value)
        if text != text.strip() or not text.isprintable() or _unquote(text) != text or _runs_on(text):
            text = "json:" + json.dumps(text)
        lines.append(f"--{name}={text}\n")
    return "".join(lines)


def _expanded(
    arguments: Iterator[_Argument], flags: Mapping[str, Flag], parents: Sequence[Path] = ()
) -> Iterator[_Argument]:
    """Yields the arguments, with the lines of each flagfile and recipe in its place."""
    for argument in arguments:
        if argument.text == "--":
            yield from (argument, *arguments)
        elif include := _INCLUDE.fullmatch(argument.text):
            value = next(arguments, _Argument("")).text if include["value"] is None else include["value"]
            if not value:
                raise _needs_value(include["name"], argument.place)
            path = _recipe(value, argument.place) if include["name"] == "recipe" else _locate(value, parents)
            if path.resolve() in parents:
                raise InputError(f"{argument.place}{path} includes itself. Remove that line.")
            yield from _expanded(_lines(path, flags), flags, [*parents, path.resolve()])
        else:
            yield argument


def _lines(path: Path, flags: Mapping[str, Flag]) -> Iterator[_Argument]:
    """Yields a flagfile's lines as absl takes them. It may hold other commands' flags, which are left out."""
    for number, raw in enumerate(read_text(path).split("\n"), 1):
        line, place = _RETIRED.sub("", raw.strip()), f"{path}, line {number}: "
        if not line or line.startswith("#"):
            continue
        match = _LINE.fullmatch(line)
        if not match or _runs_on(match["value"] or ""):
            raise InputError(
                f"{place}{line[:80]!r} is not one flag. Write one --name=value on each line, and # before a "
                "comment."
            )
        name, value = match["name"], match["value"]
        if value is None and (name in _DIRECTIVES or (name in flags and flags[name].hint is not bool)):
            raise _needs_value(name, place)
        if _has(flags, name) or name in _DIRECTIVES or not _owner(name):
            yield _Argument(f"--{name}" if value is None else f"--{name}={_unquote(value)}", place)


def _runs_on(value: str) -> bool:
    """Whether a bare value holds the rest of a shell command, as in `runs/a --seed=1`."""
    quoted = value.startswith('json:"') or _QUOTED.fullmatch(value)
    return not quoted and bool(_FROM_A_SHELL.search(_COMMENT.sub("", value)))


def _needs_value(name: str, place: str = "") -> InputError:
    return InputError(f"{place}--{name} needs a value: write --{name}=VALUE.")


def _has(flags: Mapping[str, Flag], name: str) -> bool:
    """Whether `name` is one of `flags`, or turns off a switch among them."""
    switch = flags.get(name.removeprefix("no"))
    return name in flags or (switch is not None and switch.hint is bool)


def _owner(name: str) -> str | None:
    return next((owner for owner, command in COMMANDS.items() if _has(command.flags(), name)), None)


def _unknown(name: str, flags: Mapping[str, Flag], place: str = "") -> InputError:
    negated = [f"no{flag.name}" for flag in flags.values() if flag.hint is bool and name.startswith("no")]
    known = ["help", "helpfull"] if name.startswith("help") else [*flags, *negated, *_DIRECTIVES]
    hint = suggest(name.replace("-", "_"), known, "--") or " --helpfull lists the flags."
    if name in LoggingConfig().values():
        return InputError(f"--{name} is for the command line. In Python, set up the `kerastrain` logger.")
    if owner := _owner(name):
        return InputError(f"--{name} is a flag of `{owner}`, not of this command.{hint}")
    return InputError(f"{place}Unknown flag --{name}.{hint}")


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
