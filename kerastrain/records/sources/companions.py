"""The label in a small file that goes with one image."""

import contextlib
import json
import re

from kerastrain.records.names import canonical
from kerastrain.records.sources.columns import (
    LABEL_NAMES,
    is_named,
)
from kerastrain.text import decode_text

LABEL_SUFFIXES = (".cls", ".label", ".class")


def label_in(suffix: str, content: bytes, key: str | None = None) -> str | None:
    """The label in a small file that goes with one image: `7.cls`, a word in `7.txt`, a key of `7.json`."""
    text = canonical(decode_text(content)[0])
    if suffix == ".json":
        with contextlib.suppress(ValueError, AttributeError, RecursionError):
            for name, value in json.loads(text).items():
                if (name == key if key else name != "y" and is_named(name, LABEL_NAMES)) and type(value) in (
                    str,
                    int,
                ):
                    return canonical(str(value)) or None
    elif suffix in LABEL_SUFFIXES or (suffix == ".txt" and re.fullmatch(r"\S+( [^\d\s]\S*){0,2}", text)):
        return text or None
    return None
