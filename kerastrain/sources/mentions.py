"""Whether a file may hold labels or splits: by its name, and by the images that its first bytes name."""

import contextlib
import posixpath
import re
import zipfile
from pathlib import Path

from kerastrain.records.listing import IMAGE_SUFFIXES, first_zip_member, head_of
from kerastrain.records.names import split_in
from kerastrain.sources import archive, table_files
from kerastrain.sources.columns import LABEL_NAMES, is_named
from kerastrain.sources.finder import ImageIndex

_HEAD_BYTES = 1 << 16
_DOCUMENTS = re.compile(
    r"readme|checksum|(md5|sha\d+)(sums?)?\b"
    r"|\.(md|markdown|rst|html?|pdf|docx?|py|ipynb|sh|m|log|ini|cache|flags)$"
)
_RESULTS = re.compile(r"submission|prediction|exclude|(?<!no.)(?<!without.)duplicates|audit(?!or)|relabel")
_CREDITS = re.compile("licen[cs]e|credit|attribution")
_CLASS_LIST = re.compile(
    r"classes|(class|label|category).?(names|list|index)|(class|label|category).*map|categories|synset|wnids"
    r"|^words\."
)
_SUFFIX = "|".join(map(re.escape, sorted(IMAGE_SUFFIXES, key=len, reverse=True)))
FILE_NAME = re.compile(rf"[\w.()+-]{{1,200}}?(?:{_SUFFIX})", re.IGNORECASE)
_ID = re.compile(r"[A-Za-z][A-Za-z_-]{0,60}[0-9][\w-]*", re.ASCII)  # A bare word or number may be anything.


def named_as_something_else(root: Path, name: str) -> bool:
    """A document, a model's results or a list of credits. These name images, but do not label them."""
    base = posixpath.basename(name).lower()
    if _DOCUMENTS.search(base):
        return True
    if _RESULTS.search(base):
        return not re.search("solution|truth", base)
    if not _CREDITS.search(base) or sounds_like_labels(name):
        return False
    # `license_plates.csv` is told by its header.
    titles = re.split("[,;\t]", _head_text(root / name).partition("\n")[0])
    return not any(is_named(title, LABEL_NAMES) for title in titles)


def sounds_like_labels(name: str) -> bool:
    base = posixpath.basename(name)
    return bool(re.search("label|annot|truth|solution", base.lower()) or split_in(base))


def sounds_like_class_list(name: str) -> bool:
    return bool(_CLASS_LIST.search(posixpath.basename(name).lower()))


def is_packed_table(name: str) -> bool:
    inner = re.sub(r"\.(gz|xz|bz2|zip)$", "", name.lower())
    return inner != name.lower() and inner.endswith(table_files.SUFFIXES)


def is_plain_list(path: Path) -> bool:
    """Text whose name tells no format, such as `splits/train` and `list.test`."""
    untyped = path.suffix.lower() in ("", ".manifest", ".data") or split_in(path.suffix)
    return bool(untyped) and not re.search(rb"[\x00-\x08]|^\s*<", head_of(path, 512))


def mentions_images(path: Path, index: ImageIndex) -> bool:
    text = _head_text(path)
    return sum(map(index.has, {*FILE_NAME.findall(text), *_ID.findall(text)})) > 1


def _head_text(path: Path) -> str:
    head = archive.unpacked_head(path, _HEAD_BYTES)
    if first_zip_member(path) is not None:
        with (
            contextlib.suppress(IndexError, *archive.ZIP_ERRORS),
            zipfile.ZipFile(path) as packed,
            packed.open(packed.infolist()[0]) as member,
        ):
            head = member.read(_HEAD_BYTES)
    return head.decode(errors="replace").replace("\0", "")  # Without its zeros, UTF-16 or -32 is legible.
