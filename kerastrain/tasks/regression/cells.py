"""Reads the numbers in a table's column, and judges whether a column holds measurements at all."""

import re
from collections.abc import Callable, Collection, Iterable

from kerastrain.errors import InputError
from kerastrain.tasks.task import Verdict

_NUMBER = r"[-+]?([0-9]+{point}?[0-9]*|{point}[0-9]+)([eE][-+]?[0-9]+)?"
_GROUPED = r"[-+]?[1-9][0-9]{{0,2}}({mark}[0-9]{{3}})+({point}[0-9]*)?"
_PLAIN = re.compile(_NUMBER.format(point="[.,]"))
# By the mark that separates thousands.
_THOUSANDS = {
    ",": re.compile(_GROUPED.format(mark=",", point=r"\.")),
    ".": re.compile(_GROUPED.format(mark=r"\.", point=",")),
    " ": re.compile(_GROUPED.format(mark=r"\s", point="[.,]")),
}
_LARGEST = 1e30  # Squares of the differences must fit float64, and the numbers themselves float32.
_CLASS_TITLE = re.compile(r"class|categor|code|diagnos|species|breed|(\b|_)(id|idx|index)$")
_MANY_VALUES, _SOME_VALUES = 20, 6


def number_reader(texts: Iterable[str], warn: Callable[[str], None]) -> Callable[[str], float]:
    """Reads cells with a decimal point or comma. The whole column tells whether 1,234 is over a thousand."""
    grouping = _thousands_mark({_signed(text) for text in texts}, warn)

    def number(text: str) -> float:
        plain = _signed(text)
        for mark in filter(None, (grouping, " ")):
            if _THOUSANDS[mark].fullmatch(plain):
                plain = "".join(plain.replace(mark, "").split())
                break
        if not _PLAIN.fullmatch(plain) or abs(value := float(plain.replace(",", "."))) > _LARGEST:
            raise InputError(f"{text!r} is no number; correct it, or leave it blank if it is not known")
        return value

    return number


def is_number(text: str) -> bool:
    return any(pattern.fullmatch(_signed(text)) for pattern in (_PLAIN, *_THOUSANDS.values()))


def judge(texts: Collection[str], title: str, rows: int) -> Verdict:
    """Whether the distinct cells of a column with so many rows are measurements, and not class numbers."""
    numbers = [_signed(text) for text in texts if is_number(text)]
    if len(numbers) < max(0.8 * len(texts), 3):
        return "no"
    title = title.lower()
    if not any(re.search(r"[.,][0-9]*[1-9]|[eE]-", text) for text in numbers):
        return "maybe" if _may_be_counts(numbers, title) else "no"
    varied = len(numbers) >= _MANY_VALUES or (len(numbers) >= _SOME_VALUES and 2 * len(numbers) > rows)
    # "3,12" may be two numbered tags, if the same numbers stand on both sides of the comma.
    before, _, after = map(set, zip(*(text.partition(",") for text in numbers), strict=True))
    pairs = len(after) > 1 and after - {""} <= before and not after.isdisjoint(before) and "label" in title
    return "yes" if varied and not pairs and not _CLASS_TITLE.search(title) else "maybe"


def _may_be_counts(numbers: list[str], title: str) -> bool:
    """Classes are called by whole numbers too, but under a title that says so, and usually without gaps."""
    if (
        len(numbers) < _SOME_VALUES
        or _CLASS_TITLE.search(title)
        or any(re.match("0[0-9]", n) for n in numbers)
    ):
        return False
    if title and "label" not in title:
        return title not in ("target", "y") or len(numbers) >= _MANY_VALUES
    whole = [int(text) for text in numbers if re.fullmatch("-?[0-9]{1,18}", text)]
    return len(whole) >= _MANY_VALUES and max(whole) - min(whole) >= len(whole)


def _signed(text: str) -> str:
    return text.replace("\N{MINUS SIGN}", "-")


def _thousands_mark(texts: set[str], warn: Callable[[str], None]) -> str | None:
    for mark in ",.":
        if any(_THOUSANDS[mark].fullmatch(text) and not _PLAIN.fullmatch(text) for text in texts):
            return mark  # as in 1,234.5 or 1.234.567
    marked = {mark: [text for text in texts if mark in text and _PLAIN.fullmatch(text)] for mark in ",."}
    for mark, other in (",.", ".,"):
        if not marked[mark] or not all(map(_THOUSANDS[mark].fullmatch, marked[mark])):
            continue
        hundreds = any(re.fullmatch(r"[-+]?[1-9][0-9]{2}", text) for text in texts)
        grouped = bool(marked[other]) or (mark == "," and hundreds)
        if grouped or mark == ",":
            example = min(marked[mark])
            warn(
                f"{example} was read as {example.replace(mark, '' if grouped else '.')}, and numbers like it "
                "alike. If that is wrong, save them with a decimal point and no mark between thousands."
            )
        return mark if grouped else None
    return None
