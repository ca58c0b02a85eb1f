"""Packed files: gzip, xz and bzip2 are read as streams; zip and tar are unpacked into a scratch folder."""

import bz2
import contextlib
import errno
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
from kerastrain.records.framing import Readable, starts_tfrecord
from kerastrain.records.listing import first_zip_member, head_of, is_junk, walk
from kerastrain.sources.tree import Tree
from kerastrain.text import decode_text

log = logging.getLogger(__name__)

_OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"\xfd7zXZ\x00": lzma.open,
    b"BZh": bz2.open,
}
_BLOCK = 1 << 20
STREAM_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError)
_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.xz", ".tar.bz2")
_OTHER_ZIPS = (".npz", ".xlsx", ".xlsm", ".ods", ".docx", ".pt", ".pth", ".keras")
_ZIP_UTF8_FLAG, _ZIP_ENCRYPTED_FLAG = 0x800, 0x1
ZIP_ERRORS = (zipfile.BadZipFile, ValueError, RuntimeError, OverflowError, *STREAM_ERRORS)


class ExpansionError(InputError):
    """A file unpacks to more than the limit. `--on_error=skip` does not pass over it."""


class Unpacked:
    """A stream that stays within the limit on expansion, and raises only `InputError` with the cause."""

    def __init__(self, stream: IO[bytes], name: str, packed_bytes: int) -> None:
        self._stream, self._name, self._packed_bytes = stream, name, packed_bytes
        self._limit = limits.unpacked_limit(packed_bytes)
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
        if self.position > self._limit:
            raise ExpansionError(limits.expansion_message(self._name, self._packed_bytes))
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
        size, stream = path.stat().st_size, opener(path, "rb")
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror})") from error
    with stream:
        yield Unpacked(stream, path.name, size)


def unpacked_head(path: Path, size: int = 32) -> bytes:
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
    except ExpansionError:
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
    target = _Target(sum(path.stat().st_size for path in tree.paths(archives)))
    with progress(f"Unpacking {Path(tree.shown).name}", None) as advance:
        for name in tree.names:
            path = tree.root / name
            if name in archives:
                stem = re.sub(r"(\.tar)?\.[^./]*$", "", name, flags=re.IGNORECASE)
                target.archive = Path(tree.shown) if tree.single else path
                target.folder = (
                    folder if tree.single else folder / (stem if stem != name else f"{name} files")
                )
                zipped = head_of(path).startswith(b"PK") or path.suffix.lower() == ".zip"
                for _ in _unzip(target, code_page) if zipped else _untar(target):
                    advance()
                target.copy_links()
                if tree.unpacked:
                    path.unlink()
            elif not tree.unpacked and path.is_file():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, folder / name)
    return Tree(folder.resolve(), list(walk(folder)), tree.shown, unpacked=True)


class _Target:
    """Writes only regular files, only under its folder, and only up to the limit."""

    archive: Path
    folder: Path

    def __init__(self, packed_bytes: int) -> None:
        self.links: list[tuple[str, str]] = []
        self._packed_bytes = packed_bytes
        self._bytes = self._members = 0

    def reserve(self, size: int) -> None:
        self._bytes += max(size, 0)
        self._members += 1
        if self._bytes > limits.unpacked_limit(self._packed_bytes):
            raise InputError(limits.expansion_message(self.archive, self._packed_bytes))
        if self._members > limits.MAX_ARCHIVE_MEMBERS:
            raise InputError(
                f"{self.archive} has over {limits.MAX_ARCHIVE_MEMBERS:,} members. Unpack it yourself."
            )

    def write(self, name: str, stream: Readable) -> None:
        parts = _parts(name)
        if parts is None:
            raise InputError(
                f"{self.archive}: the member {name!r} points outside the archive. Pack the folder again from "
                "the folder above it."
            )
        limits.require_depth(len(parts) - 1, self.archive)
        if not parts or any(map(is_junk, parts)):
            return
        path = self.folder.joinpath(*parts)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            file = path.open("xb")
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise InputError(
                f"{self.archive}: cannot unpack {name!r}: {error.strerror}. Its name may be there twice, "
                "or not be allowed on this system. Unpack the archive yourself and give the folder."
            ) from error
        with file:
            while True:
                with reading(self.archive):
                    block = stream.read(_BLOCK)
                if not block:
                    break
                file.write(block)

    def copy_links(self) -> None:
        """A link to a file in the archive becomes a copy. No link is ever made, so none can lead out."""
        for name, target in self.links:
            parts = None if target.startswith("/") else _parts(posixpath.normpath(target))
            original = self.folder.joinpath(*parts) if parts else None
            if original and head_of(original):
                self.reserve(original.stat().st_size)
                with original.open("rb") as stream:
                    self.write(name, stream)
            else:
                log.warning(
                    "%s: passed over %r, a link to something that is no file in it.", self.archive, name
                )
        self.links.clear()


@contextlib.contextmanager
def reading(archive: Path) -> Iterator[None]:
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


def _unzip(target: _Target, code_page: str | None) -> Iterator[None]:
    with reading(target.archive):
        archive = zipfile.ZipFile(target.archive)
    with archive:
        members = [member for member in archive.infolist() if not member.filename.endswith(("/", "\\"))]
        for member in members:  # zipfile never reads more than a member declares.
            target.reserve(member.file_size)
            if member.flag_bits & _ZIP_ENCRYPTED_FLAG:
                raise InputError(
                    f"{target.archive} needs a password. Unpack it yourself and give the folder."
                )
        for member, name in zip(members, _zip_names(target.archive, members, code_page), strict=True):
            with reading(target.archive):
                stream = archive.open(member)
            with stream:
                if stat.S_ISLNK(member.external_attr >> 16):
                    with reading(target.archive):
                        link = stream.read(4096).decode(errors="replace")
                    target.links.append((name, posixpath.join(posixpath.dirname(name), link)))
                else:
                    target.write(name, stream)
            yield


def _zip_names(archive: Path, members: list[zipfile.ZipInfo], code_page: str | None) -> list[str]:
    """Decodes together the names that do not say that they are UTF-8: macOS's are, and Windows's are not."""
    unmarked = [member for member in members if not member.flag_bits & _ZIP_UTF8_FLAG]
    content = b"\n".join(
        member.filename.encode("cp437", "replace").replace(b"\n", b" ") for member in unmarked
    )
    text, guess = decode_text(content, code_page, dos=True)
    if guess:
        example = next((name for name in text.split("\n") if not name.isascii()), "")
        log.warning(
            "%s: its names were read as %s, giving %r. If that is wrong, pass --table_encoding.",
            f"{archive}",
            guess,
            example,
        )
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
    with contextlib.ExitStack() as stack:
        with reading(path):
            stream = _TarStream(stack.enter_context(open_packed(path)))
            archive = stack.enter_context(tarfile.TarFile(fileobj=stream))  # type: ignore[arg-type]
        while True:
            with reading(path):
                member = archive.next()
            if member is None:
                break
            yield member, archive.extractfile(member) if member.isfile() else None
            archive.members.clear()  # type: ignore[attr-defined]  # tarfile would keep every header.
        with reading(path):
            # tarfile takes a damaged or missing header for the end of the archive.
            if stream.last != bytes(tarfile.BLOCKSIZE):
                raise InputError("the archive is damaged or cut short")
            while stream.read(_BLOCK):  # gzip's checksum is at the end.
                pass


def _untar(target: _Target) -> Iterator[None]:
    for member, content in tar_members(target.archive):
        target.reserve(member.size)
        if member.islnk():
            target.links.append((member.name, member.linkname))
        elif member.issym():
            target.links.append(
                (member.name, posixpath.join(posixpath.dirname(member.name), member.linkname))
            )
        elif content:
            target.write(member.name, content)
        yield
