"""Reads the tags in a table's cell, and judges whether a column holds tags at all."""

import collections
import contextlib
import json
import re
from collections.abc import Callable, Collection, Iterable

from kerastrain.tasks.task import Verdict
from kerastrain.tasks.vector import Values

_SEPARATORS = (";", "|", ",", " ")
# A list as JSON or Python writes it. Each match has one group that is set.
_LIST = re.compile(r"\[.*\]")
_LIST_ITEM = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|([^,]+))\s*,?""")
TITLES = re.compile(r".*(tags|labels|classes|categories|attributes|attribute.?ids|genres|findings)")
_LINKING_WORDS = {"of", "the", "and", "or", "with", "without", "in", "on", "not", "no"}


def reader(texts: Iterable[str]) -> Callable[[str], Values]:
    """Reads lists of tags or, if every cell is a row of 0 and 1, the tags numbered by their places."""
    texts = set(texts)
    rows = [re.findall(r"[^\s,;|\[\]]+", text) for text in texts]
    if len(set(map(len, rows))) == 1 < len(rows[0]) and all(set(row) <= {"0", "1"} for row in rows):
        return lambda text: tuple((str(n), float(mark)) for n, mark in enumerate(re.findall("[01]", text)))
    separator = separator_of(texts)
    return lambda text: tuple((tag, 1.0) for tag in tags_in(text, separator))


def separator_of(texts: Collection[str]) -> str:
    """The first separator that any cell has, so that tags between semicolons may hold commas and spaces."""
    if any(map(_LIST.fullmatch, texts)):  # Beside lists, a plain cell is one tag.
        return "\n"
    joined = "".join(texts)
    return next((mark for mark in _SEPARATORS if mark in joined), _SEPARATORS[0])


def tags_in(text: str, separator: str) -> list[str]:
    """The distinct tags, in the cell's order."""
    if _LIST.fullmatch(text):
        parts = ["".join(groups) for groups in _LIST_ITEM.findall(text[1:-1])]
        with contextlib.suppress(ValueError):  # JSON writes "café" as "caf\u00e9".
            parts = list(map(str, json.loads(text))) if "\\" in text else parts
    else:
        parts = text.split(separator)
    return list(dict.fromkeys(filter(None, map(str.strip, parts))))


def judge(texts: Collection[str], title: str) -> Verdict:
    """Whether the distinct cells of a column are lists of tags, and not the names of classes."""
    separator = separator_of(texts)
    lists = {tuple(tags_in(text, separator)) for text in texts}
    longer = [tags for tags in lists if len(tags) > 1]
    if not longer:
        return "no"
    if any(_LIST.fullmatch(text) and len(tags_in(text, separator)) > 1 for text in texts):
        return "yes"
    uses = collections.Counter(tag for tags in lists for tag in tags)
    plural = bool(TITLES.fullmatch(title.lower()))
    # Tags come back in other company. The words of "golden retriever" or "tench, Tinca tinca" seldom all do.
    recombined = [tags for tags in longer if all(uses[tag] > 1 for tag in tags)]
    of_singles = any(all((tag,) in lists for tag in tags) for tags in longer)
    if separator in ";|":
        return "yes" if (plural or max(uses.values()) > 1) and not _is_hierarchy(lists) else "maybe"
    if not (of_singles or len(recombined) > 1 or (plural and recombined)):
        return "maybe" if plural and separator == "," else "no"
    if plural and (separator == "," or 2 * len(recombined) > len(longer)):
        return "yes"
    varied = len(set(map(len, lists))) > (1 if separator == "," else 2)
    phrases = separator == " " and not _LINKING_WORDS.isdisjoint(map(str.lower, uses))
    if varied and not phrases and len(lists) > (1 if separator == "," else 1.5) * len(uses):
        return "yes"
    return "maybe" if of_singles or 2 * len(recombined) > len(longer) else "no"


def _is_hierarchy(lists: Collection[tuple[str, ...]]) -> bool:
    """Whether the cells are paths such as `animal|cat`, in which the last name settles the others."""
    if min(map(len, lists)) <= 1:
        return False
    roots, leaves = {tags[0] for tags in lists}, {tags[-1] for tags in lists}
    return len(leaves) == len(lists) > len(roots)
