"""What a folder's name says: that it only stores files, or that its images have no label."""

import re
from collections.abc import Collection

from kerastrain.records.names import split_in, words

_IMAGES = r"(jpe?g|png|raw|all|full|original|resized)? ?(images?|imgs?)|data|dataset|files|uploads?|media"
_PART = r"part|batch|chunk|shard|fold|set|subset|vol|volume|disk|archive|folder|dir"
_VAGUE = (
    r"photos?|pic(ture)?s?|frames|jpe?g|png|raw|all|samples?|input|dummy|te?mp|pred(ict)?|infer(ence)?|new|x|"
)
_SUBJECT = r"patient|subject|case|study|session|scan|video|clip|visit|slide|cam|camera"
_LABELLED = "(label|tag|annotat)(e|l?ed|ged|l?ing|s)?"
_NO_LABEL = re.compile(
    rf"((no|without|not|missing) ?({_LABELLED}|class(es|ed)?|category)|un(labell?ed|tagged|sorted|annotated"
    rf"|assigned)|(to|to be|needs?) ?{_LABELLED})( .*)?"
)
UNKNOWN = re.compile("unknown|unclassified|uncategori[sz]ed|undefined")


def stores_files(name: str, *, alone: bool = False) -> bool:
    """Whether a folder's name says nothing of what its images show: `images`, `part_2`, `train_data`.

    With `alone`, nothing else speaks for its being a class, so names such as `photos` and `case7` count too.
    """
    text = " ".join(word for word in words(name) if not split_in(word))
    numbered = any(map(str.isdigit, name))
    return bool(
        re.fullmatch(_IMAGES, text)
        or (numbered and re.fullmatch(rf"(.* )?({_IMAGES})( ({_PART}))?|{_PART}", text))
        or (alone and re.fullmatch(rf"{_VAGUE}|.* ({_IMAGES})", text) and not name.isdigit())
        or (alone and numbered and re.fullmatch(_SUBJECT, text))
    )


def says_unlabelled(name: str) -> bool:
    return bool(_NO_LABEL.fullmatch(" ".join(words(name))))


def is_placeholder(name: str) -> bool:
    return says_unlabelled(name) or bool(UNKNOWN.fullmatch(name.lower().strip("_")))


def means_no_label(label: str) -> bool:
    return is_placeholder(label) or label in ("-1", "?")


def holds_no_class(name: str) -> bool:
    return is_placeholder(name) or stores_files(name, alone=True)


def plain_spelling(name: str) -> str:
    """Equal for `Cats`, `cat` and `cat_val`, and for `007` and `7.0`."""
    if re.fullmatch(r"[0-9]+(\.0+)?", name):
        return name.partition(".")[0].lstrip("0")
    parts = re.findall(r"[^\W_]+|[+-]$", name.casefold())
    return "".join([part for part in parts if not split_in(part)] or parts).removesuffix("s")


def are_ids(names: Collection[str]) -> bool:
    """Whether the names differ only in their numbers, as `patient1` and `patient2` do."""
    return all(any(map(str.isdigit, n)) for n in names) and len({tuple(words(n)) for n in names}) == 1
