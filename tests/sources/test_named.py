import dataclasses
import functools
import hashlib
import http.server
import io
import tarfile
import threading

import numpy as np
import pytest

import kerastrain
from kerastrain.config.data import NAMED_SOURCES, ConversionConfig
from kerastrain.errors import InputError
from kerastrain.sources import named
from kerastrain.workflows.convert import open_data
from tests.records.making import idx, picture, put

IMAGES = np.stack([picture(n, 28, 28, 1)[..., 0] for n in range(10)])
FILES = {
    f"{split}-{kind}-ubyte.gz": idx(array, packed=True)
    for split in ("train", "t10k")
    for kind, array in (("images-idx3", IMAGES), ("labels-idx1", np.arange(10)))
}


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Points a name at a loopback server, and returns the list of paths that it is asked for."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

        def log_error(self, *_):
            pass

    server = http.server.HTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path / "served")
    )
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("KERASTRAIN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)

    def stop():
        server.shutdown()
        server.server_close()

    def serve(name, files, offline=False):
        assert set(files) == set(named.DOWNLOADS[name].files)
        put(tmp_path / "served", files)
        checksums = {file: hashlib.sha256(content).hexdigest() for file, content in files.items()}
        url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setitem(
            named.DOWNLOADS, name, dataclasses.replace(named.DOWNLOADS[name], base_url=url, files=checksums)
        )
        if offline:
            stop()
        return asked

    yield serve
    stop()


def test_every_name_is_known():
    assert {"sample", *named.DOWNLOADS} == set(NAMED_SOURCES)


@pytest.mark.parametrize(("name", "last"), [("mnist", "9"), ("fashion_mnist", "Ankle boot")])
def test_downloaded_once(serve, name, last):
    asked = serve(name, FILES)
    first, second = (open_data(name, ConversionConfig(val_fraction=0)) for _ in range(2))
    assert (first.manifest.classes[-1], first.manifest.num_examples) == (last, 20)
    assert (second.folder, len(asked)) == (first.folder, 4)


@pytest.mark.parametrize(
    ("name", "members"),
    [
        ("cifar10", {"data_batch_1.bin": b"\x01" + bytes(3072), "batches.meta.txt": b"a\nb\n"}),
        ("cifar100", {"train.bin": b"\x00\x01" + bytes(3072), "fine_label_names.txt": b"a\nb\n"}),
    ],
)
def test_cifar_archives_bring_their_class_names(serve, tmp_path, name, members):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        archive.add(put(tmp_path / "members", members), "batches")
    serve(name, dict.fromkeys(named.DOWNLOADS[name].files, file.getvalue()))
    manifest = kerastrain.convert(name, tmp_path / "out").manifest
    assert (manifest.classes, manifest.splits["train"].class_counts) == (("a", "b"), (0, 1))


def test_a_wrong_download_is_not_kept(serve, tmp_path):
    serve("mnist", FILES)
    put(tmp_path / "served", {"train-images-idx3-ubyte.gz": "<html>Sign in</html>"})
    with pytest.raises(InputError, match="wrong checksum"):
        named.fetch("mnist")
    assert not list((tmp_path / "cache/downloads/mnist").iterdir())


def test_offline_says_what_to_fetch_and_where_to_put_it(serve, tmp_path):
    serve("mnist", FILES, offline=True)
    folder = tmp_path / "cache/downloads/mnist"
    with pytest.raises(InputError) as caught:
        named.fetch("mnist")
    assert all(text in str(caught.value) for text in [*FILES, str(folder), "http://127.0.0.1"])
    put(folder, FILES)
    assert open_data("mnist", ConversionConfig()).manifest.num_examples == 20


def test_a_folder_of_the_same_name_comes_first(serve, tmp_path):
    asked = serve("mnist", FILES)
    put(tmp_path / "mnist", ["mine/1.png"])
    assert (open_data("mnist", ConversionConfig()).manifest.classes, asked) == (("mine",), [])


def test_the_bundled_sample():
    manifest = open_data("sample", ConversionConfig()).manifest
    assert {name: set(split.class_counts) for name, split in manifest.splits.items()} == {
        "train": {270},
        "validation": {30},
        "test": {100},
    }
    assert manifest.classes == named.DOWNLOADS["fashion_mnist"].class_names
    assert sum(path.stat().st_size for path in named.fetch("sample").glob("*.*")) < 2_000_000
