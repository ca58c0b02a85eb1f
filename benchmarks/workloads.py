"""The data that every contender reads, prepared once."""

import functools
import io
from pathlib import Path

import numpy as np
from PIL import Image

import kerastrain
from benchmarks.conversion import make_photos
from kerastrain.records.dataset import DataSet


class Workloads:
    """`sources` holds mnist/, cifar10/ and flowers/. Without it: downloads, and generated photos."""

    def __init__(self, sources: Path | None, scratch: Path) -> None:
        self.sources, self.scratch = sources, scratch

    @functools.cached_property
    def photo_folder(self) -> Path:
        return (
            self.sources / "flowers" if self.sources else make_photos(self.scratch / "jpegs", 600, (500, 375))
        )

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

    @functools.cache  # noqa: B019  (one instance, which lives as long as the process)
    def noise(self, count: int) -> Path:
        images = np.random.default_rng(0).integers(0, 256, (count, 64, 64, 3), np.uint8)
        np.savez(path := self.scratch / f"noise{count}.npz", x_train=images, y_train=np.arange(count) % 10)
        return self._shards(f"noise{count}", path)

    def _shards(self, name: str, source: Path | str) -> Path:
        return kerastrain.convert(source, self.scratch / name, val_fraction=0).folder
