import io
import tarfile
import zipfile

import pytest

from kerastrain.errors import InputError
from kerastrain.records import limits
from tests.records.making import convert, encoded, labels, picture, placed

IMAGE = encoded(picture(0))


def pack(path, members):
    """A member is bytes, or `(tar type, target)` for a link."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(
        path, {".tar": "w", ".gz": "w:gz", ".xz": "w:xz", ".bz2": "w:bz2"}[path.suffix]
    ) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                (member.type, member.linkname), content = content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.xz", "a.tar.bz2"])
def test_found_by_content(tmp_path, name):
    members = {"pets/train/é/1.png": IMAGE, "pets\\test\\b\\1.png": IMAGE, "__MACOSX/pets/._1.png": b"x"}
    data = convert(pack(tmp_path / name, members).rename(tmp_path / "download"))
    assert placed(data) == {"pets/train/é/1.png": ("train", "é"), "pets/test/b/1.png": ("test", "b")}
    assert not any(path.is_dir() for path in data.folder.iterdir())


def test_utf8_names_that_the_zip_does_not_declare(tmp_path):
    path = pack(tmp_path / "a.zip", {"cafXX/1.png": IMAGE})
    path.write_bytes(path.read_bytes().replace(b"cafXX", "café".encode()))
    assert convert(path).manifest.classes == ("café",)


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
@pytest.mark.parametrize("member", ["../../../out.png", "a\\..\\..\\..\\..\\out.png"])
def test_members_do_not_escape(tmp_path, name, member):
    with pytest.raises(InputError, match="outside the archive"):
        convert(pack(tmp_path / name, {"a/1.png": IMAGE, member: IMAGE}))
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_absolute_names_and_links_stay_inside(tmp_path):
    (tmp_path / "private.png").write_bytes(IMAGE)
    members = {
        "a/1.png": IMAGE,
        "a/hard.png": (tarfile.LNKTYPE, "a/1.png"),
        "a/soft.png": (tarfile.SYMTYPE, "1.png"),
        "a/out.png": (tarfile.SYMTYPE, str(tmp_path / "private.png")),
        "b": (tarfile.SYMTYPE, str(tmp_path)),
        "b/2.png": IMAGE,
        f"{tmp_path}/3.png": IMAGE,
    }
    names = set(labels(convert(pack(tmp_path / "a.tar", members))))
    assert names == {"a/1.png", "a/hard.png", "a/soft.png", "b/2.png", f"{tmp_path}/3.png"[1:]}
    assert sorted(path.name for path in tmp_path.glob("*.png")) == ["private.png"]


def test_a_table_in_an_archive_reads_nothing_outside(tmp_path):
    (tmp_path / "private.png").write_bytes(IMAGE)
    table = f"1.png,a\n{tmp_path}/private.png,b\n../../../private.png,b\n".encode()
    with pytest.raises(InputError, match="2 of 3 images"):
        convert(pack(tmp_path / "a.zip", {"1.png": IMAGE, "labels.csv": table}))


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_expansion_is_limited(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "ALWAYS_UNPACKED_BYTES", 1 << 20)
    with pytest.raises(InputError, match="unpacks to more than"):
        convert(pack(tmp_path / name, {"a/1.png": bytes(4 << 20)}))


@pytest.mark.parametrize(
    ("name", "kept"), [("a.zip", -30), ("a.tar.gz", -6), ("a.tar", 1024), ("a.tar", 700)]
)
def test_a_truncated_archive_is_refused(tmp_path, name, kept):
    path = pack(tmp_path / name, {"a/1.png": IMAGE, "b/1.png": IMAGE})
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=f"{name}.*cut short"):
        convert(path)
