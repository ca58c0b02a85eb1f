"""The label in a small file that goes with one image."""

import contextlib
import json
import re
from typing import Any

from kerastrain.records.names import canonical
from kerastrain.sources.columns import LABEL_NAMES, is_named, is_remark
from kerastrain.sources.nested import flattened
from kerastrain.text import decode_text

LABEL_SUFFIXES = (".cls", ".label", ".class")


def label_in(suffix: str, content: bytes, key: str | None = None) -> str | None:
    """Reads `7.cls`, a word in `7.txt`, or a key of `7.json`, with dots for a nested one."""
    if suffix != ".json":
        text = canonical(decode_text(content)[0])
        is_label = suffix in LABEL_SUFFIXES or (
            suffix == ".txt" and re.fullmatch(r"\S+( [^\d\s]\S*){0,2}", text)
        )
        return text if text and is_label else None
    fields = _fields(content)
    if key:
        return fields.get(key)
    named = (text for name, text in fields.items() if name != "y" and is_named(name, LABEL_NAMES))
    # Labelling tools store a class as the one flag that is set, or as a tag.
    flags = [name[6:] for name, text in fields.items() if name.startswith("flags.") and text == "true"]
    return next(named, None) or (flags[0] if len(flags) == 1 else fields.get("tags.name"))


def label_keys(contents: list[bytes]) -> list[tuple[str, dict[str, Any]]]:
    """Choices for an `Undecided`: the keys of these JSON files whose values recur as classes do."""
    records = list(map(_fields, contents))
    values = {key: {record.get(key, "") for record in records} for key in (records or [{}])[0]}
    return [
        (f"classes such as {max(found)!r}", {"label_key": key})
        for key, found in values.items()
        if 1 < len(found) < len(records) and not is_remark(key, found)
    ][:4]


def _fields(content: bytes) -> dict[str, str]:
    with contextlib.suppress(ValueError, RecursionError):
        fields = flattened(json.loads(decode_text(content)[0]))
        return {name: canonical(text) for name, text in fields.items() if text and text[0] != "["}
    return {}
