"""Users' text: read as their editors save it, and shown without side effects."""

import itertools
import json
import logging
import re
from collections.abc import Callable, Collection
from pathlib import Path

import chardetng_py

from kerastrain.errors import InputError

log = logging.getLogger(__name__)

# The detector gives the web's names, which mean these Windows code pages and not Python's narrower codecs.
_CODECS = {"shift_jis": "cp932", "euc-kr": "cp949", "big5": "cp950", "gbk": "gb18030", "windows-874": "cp874"}
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def decode_text(content: bytes, code_page: str | None = None, *, dos: bool = False) -> tuple[str, str | None]:
    """Returns the text, and the code page if one had to be guessed.

    Bytes that are not Unicode are read in `code_page`, or in the one that Firefox's detector picks.
    With `dos`, as in a zip, accents amid Latin letters are in the DOS code page, which it does not know.
    """
    try:
        return content.decode(json.detect_encoding(content)), None
    except UnicodeDecodeError:
        guess = None if code_page else chardetng_py.detect(content).lower()
        if (
            dos
            and guess
            and re.search(rb"(?i)[a-z][\x80-\xa5\xe1][a-z/.]|/[\x80-\xa5][a-z]{2}", content)
            and not re.search(rb"[\x80-\xff]{3}", content)
        ):
            guess = "cp850"
        return content.decode(code_page or _CODECS.get(str(guess), str(guess)), "backslashreplace"), guess


def read_text(
    path: Path,
    code_page: str | None = None,
    warn: Callable[[str], None] = log.warning,
    fix: str = "save it as UTF-8",
) -> str:
    """Reads a text file in any encoding and with any line ending. A guessed code page goes to `warn`."""
    try:
        text, guess = decode_text(path.read_bytes(), code_page)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if guess:
        example = next(iter(re.findall(r"\w{0,20}[^\x00-\x7f]\w{0,20}", text[:1_000_000])), text[:20])
        warn(
            f"{path.name} is not UTF-8, so it was read as {guess}, giving text such as {example!r}. "
            f"If that is wrong, {fix}."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n")


def printable(text: str) -> str:
    """Spells out characters that would steer a terminal. Tabs and line feeds stay."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def some(names: Collection[object], shown: int = 3) -> str:
    """Lists the first few names and counts the others, as in "a, b, c and 7 more"."""
    listed = ", ".join(map(str, itertools.islice(names, shown)))
    return f"{listed} and {len(names) - shown:,} more" if len(names) > shown else listed


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f} s"
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"
