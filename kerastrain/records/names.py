"""What names mean: one spelling for equal text, a person's order, and the words for splits."""

import re
import unicodedata
from collections.abc import Iterable

from natsort import natsort_keygen, ns

from kerastrain.text import decode_text

_SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "trainval": "train",
    "trn": "train",
    "val": "validation",
    "valid": "validation",
    "validate": "validation",
    "validation": "validation",
    "dev": "validation",
    "eval": "validation",
    "evaluation": "validation",
    "test": "test",
    "testing": "test",
}
_natural_key = natsort_keygen(alg=ns.IGNORECASE)


def valid_text(name: str) -> str:
    """Reads the bytes of a file name that are not UTF-8 as Windows-1252, so that it can be stored."""
    if name.isascii():
        return name
    # JSON can spell half of a surrogate pair, which stands for no byte.
    whole = re.sub("[\ud800-\udc7f\udd00-\udfff]", lambda match: ascii(match[0])[1:-1], name)
    return decode_text(whole.encode(errors="surrogateescape"), "cp1252")[0]


def canonical(text: str) -> str:
    """One spelling, however accents were composed and whatever spaces stray at the ends."""
    return unicodedata.normalize("NFC", valid_text(text)).strip()


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Sorts numbers in names by value: `1, 2, 10`. Ties such as `1` and `01` fall back on the text."""
    return sorted(sorted(names), key=_natural_key)


def words(name: str) -> list[str]:
    return re.findall(
        r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name)).lower()
    )


def split_in(name: str) -> str | None:
    """The one split that a name mentions, as in `Training`, `valset` or `mnist_train.tfrecord`."""
    mentioned = words(name.replace("t10k", "test"))
    found = {_SPLIT_WORDS.get(re.sub("(set|data)$", "", word)) for word in mentioned} - {None}
    return found.pop() if len(found) == 1 else None


def split_of_file(name: str) -> str | None:
    """The split that a file's name mentions, or else the nearest of its folders."""
    return next(filter(None, map(split_in, reversed(name.split("/")))), None)
