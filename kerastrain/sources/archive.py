"""Packed files: gzip, xz and bzip2 are read as streams; zip and tar are unpacked into a scratch folder."""

import bz2
import contextlib
import errno
import functools
import gzip
import logging
import lzma
import posixpath
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from kerastrain.errors import InputError
from kerastrain.progress import progress
from kerastrain.records import limits
from kerastrain.records.framing import starts_tfrecord
from kerastrain.records.listing import first_zip_member, head_of, is_junk, walk
from kerastrain.sources.tree import Tree
from kerastrain.text import decode_text

log = logging.getLogger(__name__)

_OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"\xfd7zXZ\x00": lzma.open,
    b"BZh": bz2.open,
}
_Member = tuple[str, int, IO[bytes] | str]  # a name, a size, and the content or where a link leads
_BLOCK = 1 << 20
STREAM_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError)
_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.xz", ".tar.bz2")
_OTHER_ZIPS = (".npz", ".xlsx", ".xlsm", ".ods", ".docx", ".pt", ".pth", ".keras")
_ZIP_UTF8_FLAG, _ZIP_ENCRYPTED_FLAG = 0x800, 0x1
ZIP_ERRORS = (zipfile.BadZipFile, ValueError, RuntimeError, OverflowError, *STREAM_ERRORS)


class Unpacked:
    """A stream that stays within the limit on expansion, and raises only `InputError` with the cause."""

    def __init__(self, stream: IO[bytes], path: Path) -> None:
        self._stream, self._path, self._packed_bytes = stream, path, path.stat().st_size
        self.position = 0

    def read(self, size: int, /) -> bytes:
        # In blocks, so that a false length costs no more memory than the file really holds.
        blocks = []
        while size > 0 and (block := self._read_block(min(size, _BLOCK))):
            blocks.append(block)
            size -= len(block)
        return b"".join(blocks)

    def _read_block(self, size: int) -> bytes:
        try:
            block = self._stream.read(size)
        except STREAM_ERRORS as error:
            raise InputError(f"the file is damaged or cut short ({error})") from error
        self.position += len(block)
        limits.require_expansion(self.position, self._path, self._packed_bytes)
        return block


@contextlib.contextmanager
def open_packed(path: Path) -> Iterator[Unpacked]:
    head = head_of(path)
    opener = next((opener for mark, opener in _OPENERS.items() if head.startswith(mark)), open)
    if starts_tfrecord(head):  # Its first length can look like gzip's mark.
        opener = open
    try:
        if not path.is_file():
            raise InputError("the file is missing")
        stream = opener(path, "rb")
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror})") from error
    with stream:
        yield Unpacked(stream, path)


def unpacked_head(path: Path, size: int) -> bytes:
    """The first bytes, or none when the file cannot be read."""
    try:
        with open_packed(path) as stream:
            return stream.read(size)
    except InputError:
        return b""


def without_packing_suffix(name: str) -> str:
    return re.sub(r"\.(gz|xz|bz2)$", "", name, flags=re.IGNORECASE)


def one_of_each(names: list[str]) -> list[str]:
    """Drops `x.gz` where `x` lies beside it, as it does after unpacking."""
    kept: dict[str, str] = {}
    for name in sorted(names):
        kept.setdefault(without_packing_suffix(name), name)
    return list(kept.values())


@contextlib.contextmanager
def naming(name: str) -> Iterator[None]:
    """For files that are used whole or not at all: adds the name and the fix to a cause."""
    try:
        yield
    except limits.ExpansionError:
        raise
    except InputError as error:
        raise InputError(f"{name}: {error}. Download or copy it again.") from error


def is_archive(path: Path) -> bool:
    if not path.is_file():
        return False
    if (first := first_zip_member(path)) is not None and path.suffix.lower() not in _OTHER_ZIPS:
        return not first.endswith(b".npy")
    return path.name.lower().endswith(_SUFFIXES) or has_tar_header(path)


def has_tar_header(path: Path) -> bool:
    return unpacked_head(path, 262)[257:] == b"ustar"


def unpack(tree: Tree, folder: Path, code_page: str | None = None) -> Tree:
    """Unpacks a lone archive into `folder`, or each of several into a folder of its name there.

    The files beside several archives are copied. `folder` may be the tree's own, if that is scratch.
    `code_page` is that of a zip's names, where they are not Unicode.
    """
    folder.mkdir(exist_ok=True)
    archives = {name for name in tree.names if is_archive(tree.root / name)}
    packed_bytes, total, count = sum(path.stat().st_size for path in tree.paths(archives)), 0, 0
    with progress(f"Unpacking {Path(tree.shown).name}", None) as advance:
        for name, path in zip(tree.names, tree.paths(tree.names), strict=True):
            if name not in archives:
                if not tree.unpacked and path.is_file():
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(path, folder / name)
                continue
            stem = re.sub(r"(\.tar)?\.[^./]*$", "", name, flags=re.IGNORECASE)
            target = folder if tree.single else folder / (stem if stem != name else f"{name} files")
            for member, size, content in _files(path, target, code_page):
                total, count = total + size, count + 1
                limits.require_expansion(total, path, packed_bytes)
                if count > limits.MAX_ARCHIVE_MEMBERS:
                    raise InputError(f"{path} has over {count - 1:,} members. Unpack it yourself.")
                _write(path, member, content, target)
                advance()
            if tree.unpacked:
                path.unlink()
    return Tree(folder.resolve(), list(walk(folder)), tree.shown, unpacked=True)


def _files(archive: Path, folder: Path, code_page: str | None) -> Iterator[tuple[str, int, IO[bytes]]]:
    """Yields each file's name, size and content. A link becomes a copy from `folder`, so none leads out."""
    zipped, links = head_of(archive).startswith(b"PK") or archive.suffix.lower() == ".zip", {}
    for name, size, content in _zip_members(archive, code_page) if zipped else _tar_files(archive):
        if isinstance(content, str):
            links[name] = content
        else:
            yield name, size, content
    for name, target in links.items():
        parts = None if target.startswith("/") else _parts(posixpath.normpath(target))
        if parts and head_of(original := folder.joinpath(*parts)):
            with original.open("rb") as stream:
                yield name, original.stat().st_size, stream
        else:
            log.warning("%s: passed over %r, a link to something that is no file in it.", archive, name)


def _write(archive: Path, name: str, content: IO[bytes], folder: Path) -> None:
    """Writes only regular files, and only under `folder`."""
    if (parts := _parts(name)) is None:
        raise InputError(f"{archive}: the member {name!r} points outside the archive. Pack the folder again.")
    limits.require_depth(len(parts) - 1, archive)
    if not parts or any(map(is_junk, parts)):
        return
    path = folder.joinpath(*parts)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("xb")
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise InputError(
            f"{archive}: cannot unpack {name!r}: {error.strerror}. Its name may be there twice, or not be "
            "allowed on this system. Unpack the archive yourself and give the folder."
        ) from error
    with file:
        file.writelines(blocks(archive, content))


def blocks(archive: Path, content: IO[bytes]) -> Iterator[bytes]:
    with _reading(archive):
        yield from iter(functools.partial(content.read, _BLOCK), b"")


@contextlib.contextmanager
def _reading(archive: Path) -> Iterator[None]:
    with naming(str(archive)):
        try:
            yield
        except InputError:
            raise
        except (tarfile.TarError, *ZIP_ERRORS) as error:
            raise InputError(f"the archive is damaged, cut short or of an unusual kind ({error})") from error


def _parts(name: str) -> list[str] | None:
    """The member's path under the folder, or None if it would leave. A leading / or C: is dropped."""
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
    if parts and re.fullmatch("[A-Za-z]:", parts[0]):
        del parts[0]
    return None if any(part == ".." or "\0" in part or Path(part).drive for part in parts) else parts


def _zip_members(path: Path, code_page: str | None) -> Iterator[_Member]:
    with _reading(path):
        archive = zipfile.ZipFile(path)
    members = [member for member in archive.infolist() if not member.filename.endswith(("/", "\\"))]
    with archive:
        if any(member.flag_bits & _ZIP_ENCRYPTED_FLAG for member in members):
            raise InputError(f"{path} needs a password. Unpack it yourself and give the folder.")
        for member, name in zip(members, _zip_names(path, members, code_page), strict=True):
            with _reading(path), archive.open(member) as stream:
                if stat.S_ISLNK(member.external_attr >> 16):
                    link = stream.read(4096).decode(errors="replace")
                    yield name, 0, posixpath.join(posixpath.dirname(name), link)
                else:
                    yield name, member.file_size, stream  # zipfile never reads more than that.


def _zip_names(archive: Path, members: list[zipfile.ZipInfo], code_page: str | None) -> list[str]:
    """Decodes together the names that do not say that they are UTF-8: macOS's are, and Windows's are not."""
    unmarked = [member for member in members if not member.flag_bits & _ZIP_UTF8_FLAG]
    lines = (member.filename.encode("cp437", "replace").replace(b"\n", b" ") for member in unmarked)
    text, guess = decode_text(b"\n".join(lines), code_page, dos=True)
    if guess:
        example = next((name for name in text.split("\n") if not name.isascii()), "")
        fix = "If that is wrong, pass --table_encoding."
        log.warning("%s: its names were read as %s, giving %r. %s", archive.name, guess, example, fix)
    names = dict(zip(unmarked, text.split("\n"), strict=False))
    return [names.get(member, member.filename) for member in members]


class _TarStream:
    """Lets tarfile move forward through a packed stream, and shows what it read last."""

    def __init__(self, stream: Unpacked) -> None:
        self._stream, self.last = stream, b""

    def read(self, size: int) -> bytes:
        if size > _BLOCK:  # Members are read in blocks, so this is a header.
            raise InputError(f"a header claims {size:,} bytes")
        self.last = self._stream.read(size)
        return self.last

    def tell(self) -> int:
        return self._stream.position

    def seekable(self) -> bool:
        return False

    def seek(self, position: int) -> None:
        if position < self.tell():
            raise InputError("a member has a negative size")
        while self._stream.read(min(position - self.tell(), _BLOCK)):
            pass


def tar_members(path: Path) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    """Yields each member, with its content if it is a file. The content can be read only until the next."""
    with _reading(path), open_packed(path) as unpacked:
        stream = _TarStream(unpacked)
        archive = tarfile.TarFile(fileobj=stream)  # type: ignore[arg-type]
        while (member := archive.next()) is not None:
            yield member, archive.extractfile(member) if member.isfile() else None
            archive.members.clear()  # type: ignore[attr-defined]  # tarfile would keep every header.
        # tarfile takes a damaged or missing header for the end of the archive.
        if stream.last != bytes(tarfile.BLOCKSIZE):
            raise InputError("the archive is damaged or cut short")
        while stream.read(_BLOCK):  # gzip's checksum is at the end.
            pass


def _tar_files(path: Path) -> Iterator[_Member]:
    for member, content in tar_members(path):
        if content:
            yield member.name, max(member.size, 0), content
        elif member.islnk() or member.issym():
            base = posixpath.dirname(member.name) if member.issym() else ""
            yield member.name, 0, posixpath.join(base, member.linkname)
