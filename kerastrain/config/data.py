"""Settings for reading a source of labelled images."""

import re
from dataclasses import dataclass
from pathlib import Path

from kerastrain import storage
from kerastrain.config.options import REQUIRED, Options, option
from kerastrain.errors import InputError
from kerastrain.storage import Location

# `sample` ships with the package; the others are downloaded.
NAMED_SOURCES = ("sample", "mnist", "fashion_mnist", "cifar10", "cifar100")
FORMATS = (
    *("auto", "folders", "classes", "table", "parquet", "webdataset"),
    *("idx", "cifar10", "cifar100", "npz", "tfrecord", "ofrecord"),
)
FULL_RANGE = (0, 65535)
CLUSTER_HELP = "Decode images and compute features or answers on Ray: its head node's HOST:PORT, or `local`."


def is_named(source: str) -> bool:
    """Whether `source` names a known data set. A file or folder of that name comes first."""
    return source in NAMED_SOURCES and not Path(source).exists()


def require_source(flag: str, source: str) -> None:
    if not source:
        raise InputError(f"--{flag} is empty. Give a path, or one of {', '.join(NAMED_SOURCES)}.")
    if not is_named(source):
        storage.require_path(flag, Location.of(source), fetch=False)


@dataclass(frozen=True, kw_only=True)
class SourceConfig(Options):
    title = "Reading the source (needed only when detection asks)"

    format: str = option(
        "auto",
        "The source's format. `folders` takes the outermost folders as the classes, whatever they are "
        "called; `classes` does so without split folders; `table` ignores the folders.",
        choices=FORMATS,
    )
    label_pattern: str | None = option(
        None, "A regular expression that finds the class in each image's path. Its brackets name the class."
    )
    tables: tuple[str, ...] = option(
        (),
        "The only tables, lists or shards to read, as paths or patterns from the source's folder, or `none`.",
    )
    task: str = option(
        "auto",
        "What each image has: one class, any number of tags, or numbers. `anomaly` learns from good parts "
        "alone. `auto` tells from the labels.",
        choices=("auto", "single_label", "multi_label", "regression", "anomaly"),
    )
    image_dir: Path | None = option(None, "Tables: the folder that holds the images.", exists=True)
    path_column: str | None = option(None, "Tables: the column of paths or ids, by name or number from 1.")
    label_column: str | None = option(
        None,
        "Tables: the column of labels, by name or number from 1 (several with commas between), "
        "or `none` to take them from folders.",
    )
    split_column: str | None = option(None, "Tables: the column of splits, or `none` to ignore it.")
    group_column: str | None = option(
        None,
        "Tables: the column whose images must stay in one split, or `none`. By default, one that is called "
        "patient, part or the like.",
    )
    table_encoding: str | None = option(
        None, "The text encoding of tables and of the names in a zip, such as cp1251."
    )
    image_key: str | None = option(None, "Records and .npz: the key of the images.")
    label_key: str | None = option(None, "Records and .npz: the key of the labels. CIFAR-100: coarse_label.")
    image_shape: tuple[int, ...] = option((), "Unencoded pixels: height,width[,channels].", minimum=1)

    @property
    def label_kind(self) -> str:
        """The task whose labels are read. Those of good and faulty parts are classes."""
        return "single_label" if self.task == "anomaly" else self.task

    @property
    def takes_folders_as_they_are(self) -> bool:
        return self.format in ("folders", "classes") and not self.label_pattern

    def check(self) -> None:
        shape = self.image_shape
        if len(shape) not in (0, 2, 3) or (len(shape) == 3 and shape[2] > 4):
            raise InputError(
                f"--image_shape={','.join(map(str, shape))} is not an image's shape. "
                "Give height,width or height,width,channels, with 1 to 4 channels."
            )
        try:
            re.compile(self.label_pattern or "")
        except re.error as error:
            raise InputError(
                f"--label_pattern={self.label_pattern} is not a regular expression: {error}. "
                r"For train/cat.7.jpg, ([a-z]+)\.[0-9] finds the class cat."
            ) from None
        if self.table_encoding:
            try:
                "a".encode(self.table_encoding)
            except (LookupError, UnicodeError):
                raise InputError(
                    f"--table_encoding={self.table_encoding} is not a text encoding. Try utf-8 or cp1252."
                ) from None


@dataclass(frozen=True, kw_only=True)
class ConversionConfig(Options):
    title = "Conversion"

    num_shards: int | None = option(None, "Training shards. By default, from the data's size.", minimum=1)
    val_fraction: float = option(
        0.1, "Share of the training images held out when there is no validation split.", minimum=0, below=1
    )
    test_fraction: float = option(
        0.0, "Share of the training images held out when there is no test split.", minimum=0, below=1
    )
    group_pattern: str | None = option(
        None,
        "A regular expression that finds a group, such as a part or a patient, in each image's path. "
        "Its brackets, or else the whole match, name the group. A group stays in one split.",
    )
    split_seed: int = option(0, "Seed of the held-out splits and of the order in the shards.", minimum=0)
    max_side: int | None = option(None, "Shrink images whose longer side is above this.", minimum=1)
    pixel_range: tuple[int, int] | None = option(
        None,
        "LOW,HIGH: the samples of 16-bit images, and of DICOM files with no window, that become black and "
        "white, also in the export. By default, one range that holds the whole source.",
        minimum=-(1 << 22),
        maximum=(1 << 31) - 1,
    )
    on_error: str = option("fail", "What to do about unreadable images.", choices=("fail", "skip"))
    exclude: Path | None = option(None, "A list or table of images to leave out.", exists=True)
    relabel: Path | None = option(
        None, "A table that corrects labels and drops images, as `audit`'s page saves it.", exists=True
    )
    source: SourceConfig = SourceConfig()

    def check(self) -> None:
        if self.val_fraction + self.test_fraction >= 1:
            raise InputError(
                f"--val_fraction={self.val_fraction} and --test_fraction={self.test_fraction} leave nothing "
                "to train on. Lower them."
            )
        if self.pixel_range and self.pixel_range[0] >= self.pixel_range[1]:
            raise InputError("--pixel_range needs its lower value first, such as 0,4095.")
        if self.group_pattern and self.source.group_column not in (None, "none"):
            raise InputError("--group_pattern and --group_column both name the groups. Give one of them.")
        try:
            re.compile(self.group_pattern or "")
        except re.error as error:
            raise InputError(
                f"--group_pattern={self.group_pattern} is not a regular expression: {error}. "
                r"For ok/part7_2.jpg, (part\d+)_ finds the group part7."
            ) from None


@dataclass(frozen=True, kw_only=True)
class ConvertConfig(Options):
    input: str = option(REQUIRED, "The images: a folder, archive, table, record files or a data set's name.")
    output: Path = option(
        REQUIRED, "The data set folder to create, or an s3:// or gs:// address.", in_store=True
    )
    cluster: str | None = option(None, CLUSTER_HELP)
    conversion: ConversionConfig = ConversionConfig()

    def require_paths(self) -> None:
        require_source("input", self.input)
        storage.require_writable("output", self.output)
        super().require_paths()
