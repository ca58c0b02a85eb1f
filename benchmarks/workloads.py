"""The data that every contender reads, prepared once."""

import functools
import io
import os
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

import kerastrain
from benchmarks.timing import in_fresh_process
from kerastrain.records.dataset import DataSet


class Workloads:
    """`sources` holds mnist/, cifar10/ and flowers/. Without it: downloads, and generated photos."""

    def __init__(self, sources: Path | None, scratch: Path) -> None:
        self.sources, self.scratch = sources, scratch

    @functools.cached_property
    def photo_folder(self) -> Path:
        return self.sources / "flowers" if self.sources else self.generated_photos(600, (500, 375))

    @functools.cached_property
    def fewer_photos(self) -> Path:
        """All but every 21st, so that `photo_folder` holds 5% more."""
        folder = shutil.copytree(self.photo_folder, self.scratch / "fewer")
        for path in sorted(folder.glob("*/*.jpg"))[::21]:
            path.parent.chmod(0o755)  # The copy of a read-only source is read-only too.
            path.unlink()
        return folder

    def transfer_set(self, name: str) -> Path:
        return self.sources / "transfer" / name if self.sources and name != "flowers" else self.photo_folder

    @functools.cached_property
    def default_run(self) -> Path:
        folder = self.scratch / "default_run"
        in_fresh_process("defaults:default_run", {"data": self.photo_folder, "run_dir": folder})
        return folder

    @functools.cached_property
    def long_photo_folder(self) -> Path:
        """Five copies of each photo, since 600 convert too quickly to time."""
        folder = self.scratch / "copies"
        for path in self.photo_folder.glob("*/*.jpg"):
            (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
            for copy in range(5):
                shutil.copyfile(path, folder / path.parent.name / f"{copy}-{path.name}")
        os.sync()  # or the first contender shares the disk with these writes
        return folder

    @functools.cached_property
    def exports(self) -> Path:
        folder = self.scratch / "exports"
        in_fresh_process("export:write_both", {"folder": folder, "photo": self.request})
        return folder

    def every_format(self, model: str) -> Path:
        folder = self.scratch / f"formats-{model}"
        if not folder.exists():
            in_fresh_process("formats:write_all", {"folder": folder, "model": model})
        return folder

    @property
    def request(self) -> Path:
        """A JPEG of the usual ImageNet size."""
        return next(self.generated_photos(1, (500, 375)).glob("*/*.jpg"))

    @functools.cached_property
    def photos(self) -> Path:
        return self._shards("photos", self.photo_folder)

    @functools.cached_property
    def large_photos(self) -> Path:
        """The same pictures at three megapixels, as a camera saves them."""
        for index, path in enumerate(sorted(self.photo_folder.glob("*/*.jpg"))[::5]):
            target = self.large_photo_folder / path.parent.name / f"{index}.jpg"
            target.parent.mkdir(parents=True, exist_ok=True)
            Image.open(path).resize((2000, 1500), Image.Resampling.BICUBIC).save(target, quality=90)
        return self._shards("large", self.large_photo_folder)

    @property
    def large_photo_folder(self) -> Path:
        return self.scratch / "large_jpegs"

    @functools.cached_property
    def mnist(self) -> Path:
        return self._shards("mnist", self.sources / "mnist" if self.sources else "mnist")

    @functools.cached_property
    def mnist_arrays(self) -> Path:
        records = list(DataSet.open(self.mnist).iter_records("train"))
        images = np.frombuffer(b"".join(record.encoded for record in records), np.uint8).reshape(-1, 28, 28)
        np.savez(
            path := self.scratch / "mnist.npz", images=images, labels=[record.label for record in records]
        )
        return path

    @functools.cached_property
    def cifar10(self) -> Path:
        return self._shards("cifar10", self.sources / "cifar10" if self.sources else "cifar10")

    @functools.cached_property
    def cifar10_pngs(self) -> Path:
        kerastrain.load_tensorflow()
        import tensorflow as tf

        (folder := self.scratch / "pngs").mkdir()
        with tf.io.TFRecordWriter(str(folder / "train-0.tfrecord")) as writer:
            for record in DataSet.open(self.cifar10).iter_records("train"):
                Image.frombytes("RGB", (32, 32), record.encoded).save(png := io.BytesIO(), "PNG")
                example = tf.train.Example()
                example.features.feature["image/encoded"].bytes_list.value.append(png.getvalue())
                example.features.feature["image/class/label"].int64_list.value.append(record.label)
                writer.write(example.SerializeToString())
        return folder

    def generated_photos(self, count: int, size: tuple[int, int]) -> Path:
        """Distinct JPEGs in class folders: smooth shapes under grain, which compress as photos do."""
        if (folder := self.scratch / f"jpegs{count}").exists():
            return folder
        generator = np.random.default_rng(0)
        grain = generator.integers(0, 32, (size[1], size[0], 3), np.uint8)
        for index in range(count):
            shapes = Image.fromarray(generator.integers(0, 200, (8, 8, 3), np.uint8))
            path = folder / str(index % 5) / f"{index}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.asarray(shapes.resize(size, Image.Resampling.BILINEAR)) + grain).save(
                path, quality=90
            )
        return folder

    def noise(self, count: int, side: int = 64) -> Path:
        if (folder := self.scratch / f"noise{count}").exists():
            return folder
        images = np.random.default_rng(0).integers(0, 256, (count, side, side, 3), np.uint8)
        np.savez(path := self.scratch / f"noise{count}.npz", x_train=images, y_train=np.arange(count) % 10)
        return self._shards(folder.name, path)

    def _shards(self, name: str, source: Path | str) -> Path:
        return kerastrain.convert(source, self.scratch / name, val_fraction=0).folder
