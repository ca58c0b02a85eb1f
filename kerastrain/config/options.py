"""Declares settings once, for flags, keyword arguments, `--help` and the docs."""

import dataclasses
import functools
import math
import numbers
import os
import types
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

from kerastrain import storage
from kerastrain.errors import InputError, suggest
from kerastrain.storage import Location, require_path

REQUIRED: Any = dataclasses.MISSING
_type_hints: Callable[[type], dict[str, Any]] = functools.cache(typing.get_type_hints)
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", Path: "a path"}
# In every command, these hold a path or some other name.
_PATHS_OR_NAMES = ("data", "input", "pretrained", "checkpoint")


@dataclasses.dataclass(frozen=True)
class Rules:
    help: str
    choices: Sequence[str] = ()
    # Other names for choices. They are replaced on reading, so no other code meets them.
    aliases: Mapping[str, str] = dataclasses.field(default_factory=dict, hash=False)
    minimum: float | None = None
    maximum: float | None = None
    above: float | None = None
    below: float | None = None
    exists: bool = False  # a path that must be there; see `Options.require_paths`
    in_store: bool = False  # an output that may be in an object store, as any input may
    auto: bool = False  # `train` picks the value from the data and the hardware when it is not given


def option(default: Any, help: str, **rules: Any) -> Any:
    """Returns a field that is also the flag of the same name. `rules` are the fields of `Rules`."""
    return dataclasses.field(default=default, metadata={"rules": Rules(help, **rules)})


@dataclasses.dataclass(frozen=True)
class Flag:
    name: str
    group: str
    hint: Any
    default: Any
    rules: Rules

    def read(self, value: Any) -> Any:
        """Converts a flag's text, or a Python or JSON value, to the field's type, and checks it."""
        hint = self.hint
        if isinstance(hint, types.UnionType):
            hint, other = typing.get_args(hint)
            if other is types.NoneType:
                if value is None or value == "":
                    return None
            elif "," in value if isinstance(value, str) else hasattr(value, "__len__"):
                hint = other  # The flag takes one value or a tuple of them.
        if typing.get_origin(hint) is not tuple:
            return self._read_one(hint, value)
        kinds = typing.get_args(hint)
        if isinstance(value, str) and kinds[0] is Path and os.path.exists(value):  # noqa: PTH110 (it never raises)
            value = [value]  # Its commas are part of its name.
        elif isinstance(value, str):
            value = [part.strip() for part in value.split(",") if part.strip()]
        elif not hasattr(value, "__iter__"):
            value = [value]
        items = tuple(self._read_one(kinds[0], item) for item in value)
        if kinds[-1] is not Ellipsis and len(items) != len(kinds):
            raise InputError(
                f"--{self.name} takes {len(kinds)} values with commas between, not {len(items)}."
            )
        return items

    def _read_one(self, kind: type, value: Any) -> Any:
        rules = self.rules
        try:
            if kind is Path and value != "":
                return storage.locate(
                    self.name, os.fspath(value), on_disk=not (rules.exists or rules.in_store)
                )
            if self.name in _PATHS_OR_NAMES and isinstance(value, str | os.PathLike):
                value = storage.as_address(self.name, os.fspath(value))
            result = _convert(kind, value)
        except InputError:
            raise
        except (KeyError, TypeError, ValueError):
            raise InputError(f"--{self.name} must be {_KINDS[kind]}, not {value!r}.") from None
        result = rules.aliases.get(result, result)
        if rules.choices and result not in rules.choices:
            raise InputError(
                f"--{self.name} must be one of {', '.join(rules.choices)}, not {value!r}."
                + suggest(result, rules.choices)
            )
        for words, limit, holds in (
            ("at least", rules.minimum, lambda limit: result >= limit),
            ("at most", rules.maximum, lambda limit: result <= limit),
            ("above", rules.above, lambda limit: result > limit),
            ("below", rules.below, lambda limit: result < limit),
        ):
            if limit is not None and not holds(limit):
                raise InputError(f"--{self.name} must be {words} {limit}, not {value}.")
        return result


def _convert(kind: type, value: Any) -> Any:
    if kind is bool:
        return _BOOLEANS[str(value).lower()]
    if kind is str:
        return str(value).lower() if isinstance(value, numbers.Real) else os.fspath(value)
    if kind is int and isinstance(value, str | numbers.Integral) and not isinstance(value, bool):
        return int(value)
    if kind is float and not isinstance(value, bool) and math.isfinite(float(value)):
        return float(value)
    raise ValueError(value)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """A group of settings. A field is an `option`, or another group; flag names ignore the nesting."""

    title: ClassVar[str] = "Main"

    def __post_init__(self) -> None:
        for name, member in _members(type(self)).items():
            if isinstance(member, Flag):
                object.__setattr__(self, name, member.read(getattr(self, name)))
        self.check()

    def check(self) -> None:
        """Raises `InputError` for values that are wrong together."""

    def require_paths(self) -> None:
        """Checks paths apart from construction, so that a run's stored settings open anywhere."""
        for name, member in _members(type(self)).items():
            value = getattr(self, name)
            if not isinstance(member, Flag):
                value.require_paths()
            elif member.rules.exists and value is not None:
                for path in value if isinstance(value, tuple) else [value]:
                    require_path(name, Location.of(path))

    @classmethod
    def flags(cls) -> Iterator[Flag]:
        for member in _members(cls).values():
            yield from [member] if isinstance(member, Flag) else member.flags()

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Builds the group from values by flag name."""
        known = [flag.name for flag in cls.flags()]
        for name in values:
            if name not in known:
                raise InputError(f"Unknown flag --{name}." + suggest(name, known, "--"))
        return cls.pick(values)

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Self:
        """Like `of`, but passes over names that belong to other groups."""
        fields: dict[str, Any] = {}
        for name, member in _members(cls).items():
            if not isinstance(member, Flag):
                fields[name] = member.pick(values)
            elif name in values:
                fields[name] = values[name]
            elif member.default is REQUIRED:
                raise InputError(f"--{name} is required. {member.rules.help}")
        return cls(**fields)

    def values(self) -> dict[str, Any]:
        """Returns every setting by flag name, as JSON can hold it."""
        values: dict[str, Any] = {}
        for name, member in _members(type(self)).items():
            value = getattr(self, name)
            values.update({name: _plain(value)} if isinstance(member, Flag) else value.values())
        return values

    def changes(self) -> dict[str, Any]:
        """Returns those of `values` that differ from their defaults."""
        defaults = type(self)().values()
        return {name: value for name, value in self.values().items() if value != defaults[name]}


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return Location(value).address if isinstance(value, Path) else value


def _members(cls: type[Options]) -> dict[str, Flag | type[Options]]:
    hints = _type_hints(cls)
    return {
        field.name: Flag(field.name, cls.title, hints[field.name], field.default, field.metadata["rules"])
        if "rules" in field.metadata
        else hints[field.name]
        for field in dataclasses.fields(cls)
    }
