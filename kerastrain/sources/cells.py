"""Reads the tags or the number in a cell, and judges whether a column holds tags or numbers at all."""

import collections
import contextlib
import json
import re
from collections.abc import Callable, Collection, Iterable
from typing import Literal

from kerastrain.errors import InputError
from kerastrain.sources import words

Values = tuple[tuple[str, float], ...]  # the tags or targets that a label names, each with its number
DEFAULT_NAME = "value"  # of a target whose column has no title
Verdict = Literal["yes", "maybe", "no"]
# A spreadsheet saves true and false in its own language.
YES = ("1", "1.0", "true", "yes", "x", "y", "vrai", "wahr", "verdadero", "verdadeiro", "vero", "истина")
NO = ("0", "0.0", "false", "no", "n", "faux", "falsch", "falso", "ложь")
UNSURE = ("-1", "-1.0")
MARKS = {*YES, *NO, *UNSURE}
SPREADSHEET_ERROR = re.compile(r"#([^\W\d]/[^\W\d]|N[VB]|[^\sa-z]{3,12}[!?])|Err:5\d\d")  # in any language

_SEPARATORS = (";", "|", ",", " ")
_LIST_ITEM = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|([^,]+))\s*,?""")
_LINKING_WORDS = {"of", "the", "and", "or", "with", "without", "in", "on", "not", "no"}

_PLAIN = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")
_GROUPED = r"[-+]?[1-9][0-9]{{0,2}}({mark}[0-9]{{3}})+({point}[0-9]*)?"
_THOUSANDS = {  # by the mark that separates them
    ",": re.compile(_GROUPED.format(mark=",", point=r"\.")),
    ".": re.compile(_GROUPED.format(mark=r"\.", point=",")),
    " ": re.compile(_GROUPED.format(mark=r"\s", point="[.,]")),
}
_LARGEST = 1e30  # Squares of the differences must fit float64, and the numbers themselves float32.
_MANY_VALUES, _SOME_VALUES = 20, 6


def as_list(text: str) -> list[str] | None:
    """The items of a list as JSON, Python or a person writes it. `[blurred]` is a name, and no list."""
    if not (text.startswith("[") and text.endswith("]")):
        return None
    with contextlib.suppress(ValueError, RecursionError):
        return [str(item).strip() for item in json.loads(text, parse_int=str, parse_float=str)]
    inside = text[1:-1]
    if inside[:1] in "'\"" or ("," in inside and "[" not in inside):
        return ["".join(groups).strip() for groups in _LIST_ITEM.findall(inside)]
    return inside.split() if re.fullmatch(r"[\d. ]+", inside) else None


def as_class(text: str) -> str:
    """A cell as the name of a class, which a list of one is too."""
    items = as_list(text)
    return "".join(items) if items is not None and len(items) < 2 else text


class TagReader:
    """Cuts the cells of one column. `known` names are matched before a cell is cut."""

    def __init__(self, texts: Collection[str], known: Collection[str] = (), *, whole: bool = False) -> None:
        """With `whole`, rows or columns already set the tags apart, so commas and spaces are in names."""
        self._known, self._longest = set(known), max(map(len, known), default=0)
        texts = [text for text in texts if self._by_known(text) is None]
        self._lists = any(as_list(text) is not None for text in texts)
        self._bracketed = any(as_list(t) and re.match(r"\[[^'\"].*,", t) for t in texts)
        marks = () if self._lists else _SEPARATORS[:2] if whole else _SEPARATORS
        uses = {mark: count for mark in marks if (count := sum(mark in text for text in texts))}
        self.separator, self._stray = next(iter(uses), None), None
        parts = {part for text in texts for part in self(text)}
        # In `a|b`, `a;c` and `b|c`, the semicolon is a slip, and cutting at it would leave the others whole.
        for mark in list(uses)[1:]:
            uncut = [p for p in parts if mark in p and all(x.strip() in parts for x in p.split(mark))]
            rarer, commoner = sorted((str(self.separator), mark), key=uses.__getitem__)
            if uncut and (mark != " " or (len(uncut) > 1 and commoner == mark)):
                self.separator, self._stray = commoner, rarer
                break

    def __call__(self, text: str) -> list[str]:
        """The distinct tags, in the cell's order."""
        if (parts := self._by_known(text)) is None and (parts := as_list(text)) is None:
            if self._stray and self._stray in text:
                raise InputError(
                    f"{text!r} has {self._stray!r} where other cells have {self.separator!r} between tags; "
                    """use one mark throughout, or write lists such as ["a", "b"]"""
                )
            name = text[1:-1] if self._bracketed and text[:1] + text[-1:] == "[]" else text
            parts = text.split(self.separator) if self.separator else [name]
        return list(dict.fromkeys(filter(None, map(str.strip, parts))))

    def _by_known(self, text: str) -> list[str] | None:
        """Cuts off the longest known name again and again. None unless those make up the whole cell."""
        names, rest = [], text
        while rest and self._known:
            ends = (match.start() for match in re.finditer(r"[;|, ]|$", rest[: self._longest + 1]))
            end = max((end for end in ends if end <= self._longest and rest[:end] in self._known), default=0)
            if not end:
                return None
            names.append(rest[:end])
            rest = re.sub(r"^\s*[;|,]?\s*", "", rest[end:], count=1)
        return names or None


def tag_values(
    texts: Collection[str], known: Collection[str], *, whole: bool = False
) -> Callable[[str], Values]:
    """Reads lists of tags or, if every cell is a row of 0 and 1, the tags numbered by their places."""
    rows = [re.findall(r"[^\s,;|\[\]\"]+", text) for text in texts]
    if len(set(map(len, rows))) == 1 < len(rows[0]) and all(set(row) <= {"0", "1"} for row in rows):
        return lambda text: tuple((str(n), float(mark)) for n, mark in enumerate(re.findall("[01]", text)))
    reader = TagReader(texts, known, whole=whole)
    return lambda text: tuple((tag, 1.0) for tag in reader(text))


def judge_tags(texts: Collection[str], title: str) -> Verdict:
    """Whether the distinct cells of a column are lists of tags, and not the names of classes."""
    if any(len(as_list(text) or ()) > 1 for text in texts):
        return "yes"
    reader, lists = TagReader(texts), set()
    for text in texts:
        try:
            lists.add(tuple(reader(text)))
        except InputError:
            return "yes"
    longer = [tags for tags in lists if len(tags) > 1]
    if not longer:
        return "no"
    uses = collections.Counter(tag for tags in lists for tag in tags)
    plural, commas = words.is_named(title, words.TAGS_TITLE), reader.separator == ","
    if reader.separator in (";", "|"):
        return "yes" if (plural or max(uses.values()) > 1) and not _is_hierarchy(lists) else "maybe"
    # Tags come back in other company. The words of "golden retriever" or "tench, Tinca tinca" seldom all do.
    recombined = [tags for tags in longer if all(uses[tag] > 1 for tag in tags)]
    of_singles = any(all((tag,) in lists for tag in tags) for tags in longer)
    mostly = 2 * len(recombined) + plural > len(longer)
    if not (of_singles or len(recombined) > 1 or (plural and recombined)):
        return "maybe" if plural and commas else "no"
    lengths = len(set(map(len, lists)))
    varied = (
        lengths > 1 and len(lists) > len(uses) if commas else lengths > 2 and len(lists) > 1.5 * len(uses)
    )
    phrases = not commas and not _LINKING_WORDS.isdisjoint(map(str.lower, uses))
    if (plural and (commas or mostly)) or (varied and not phrases):
        return "yes"
    return "maybe" if of_singles or mostly else "no"


def _is_hierarchy(lists: Collection[tuple[str, ...]]) -> bool:
    """Whether the cells are paths such as `animal|cat`, in which the last name settles the others."""
    if min(map(len, lists)) <= 1:
        return False
    roots, leaves = {tags[0] for tags in lists}, {tags[-1] for tags in lists}
    return len(leaves) == len(lists) > len(roots)


def _signed(text: str) -> str:
    return text.replace("\N{MINUS SIGN}", "-")


def is_number(text: str) -> bool:
    return any(pattern.fullmatch(_signed(text)) for pattern in (_PLAIN, *_THOUSANDS.values()))


def is_whole(text: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[0-9]{1,18}(\.0*)?", _signed(text)))


def number_reader(texts: Iterable[str]) -> Callable[[str], float]:
    """Reads cells with a decimal point or comma. The whole column tells whether 1,234 is over a thousand."""
    grouping, doubtful = _thousands_mark({_signed(text) for text in texts})

    def number(text: str) -> float:
        plain = _signed(text)
        if doubtful and doubtful in plain:
            raise InputError(
                f"{text!r} could be {text.replace(doubtful, '')} or {text.replace(doubtful, '.')}; save "
                "numbers with a decimal point and no mark between thousands, and whole ones as 950.0"
            )
        for mark in filter(None, (grouping, " ")):
            if _THOUSANDS[mark].fullmatch(plain):
                plain = "".join(plain.replace(mark, "").split())
                break
        if not _PLAIN.fullmatch(plain) or abs(value := float(plain.replace(",", "."))) > _LARGEST:
            raise InputError(f"{text!r} is no number; correct it, or leave it blank if it is not known")
        return value

    return number


def _thousands_mark(texts: set[str]) -> tuple[str | None, str | None]:
    """Returns the mark that separates thousands, and a mark that may do either."""
    for mark in ",.":
        if any(_THOUSANDS[mark].fullmatch(text) and not _PLAIN.fullmatch(text) for text in texts):
            return mark, None  # as in 1,234.5 or 1.234.567
    marked = {mark: [text for text in texts if mark in text and _PLAIN.fullmatch(text)] for mark in ",."}
    for mark, other in (",.", ".,"):
        if marked[mark] and all(map(_THOUSANDS[mark].fullmatch, marked[mark])):
            if marked[other] and not all(map(_THOUSANDS[other].fullmatch, marked[other])):
                return mark, None
            hundreds = any(re.fullmatch(r"[-+]?[1-9][0-9]{2}", text) for text in texts)
            return None, mark if mark == "," or hundreds else None
    return None, None


def judge_fractions(texts: Collection[str], title: str, rows: int) -> Verdict:
    """Whether the distinct cells of a column with so many rows are measurements with fractions."""
    numbers = [_signed(text) for text in texts if is_number(text)]
    if len(numbers) < max(0.8 * len(texts), 3) or all(map(is_whole, numbers)):
        return "no"
    varied = len(numbers) >= _MANY_VALUES or (len(numbers) >= _SOME_VALUES and 2 * len(numbers) > rows)
    # "3,12" may be two numbered tags, if the same numbers stand on both sides of the comma.
    before, _, after = map(set, zip(*(text.partition(",") for text in numbers), strict=True))
    pairs = len(after) > 1 and after - {""} <= before and "label" in title.lower()
    return "yes" if varied and not pairs and not _names_classes(title) else "maybe"


def may_be_amounts(texts: Collection[str], title: str) -> bool:
    """Classes are called by whole numbers too, but under a title that says so, or counted without gaps."""
    numbers = {float(_signed(text)) for text in texts if is_whole(text) and not re.match("0[0-9]", text)}
    if len(numbers) < max(0.8 * len(texts), 3) or _names_classes(title):
        return False
    has_gaps = max(numbers) > len(numbers)
    if re.search("label|^(column [0-9]+)?$", title.lower()):
        return has_gaps and len(numbers) >= _MANY_VALUES
    return has_gaps or (len(numbers) >= _SOME_VALUES and title.lower() not in ("target", "y", "value"))


def _names_classes(title: str) -> bool:
    return words.is_id(title) or words.is_named(title, words.CLASS_TITLE)
