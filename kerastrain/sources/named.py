"""Data sets known by name: the bundled sample, and downloads that are checksummed and cached."""

from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from kerastrain import storage
from kerastrain.errors import InputError

_TIMEOUT_SECONDS = 30
_FASHION_CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)


@dataclass(frozen=True)
class Download:
    base_url: str
    files: dict[str, str]  # name to SHA-256
    class_names: tuple[str, ...] = ()  # when the files do not list them


DOWNLOADS = {
    "mnist": Download(
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
        {
            "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        },
    ),
    "fashion_mnist": Download(
        "https://storage.googleapis.com/tensorflow/tf-keras-datasets/",
        {
            "train-images-idx3-ubyte.gz": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "train-labels-idx1-ubyte.gz": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "t10k-images-idx3-ubyte.gz": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "t10k-labels-idx1-ubyte.gz": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        },
        _FASHION_CLASSES,
    ),
    "cifar10": Download(
        "https://www.cs.toronto.edu/~kriz/",
        {"cifar-10-binary.tar.gz": "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
    ),
    "cifar100": Download(
        "https://www.cs.toronto.edu/~kriz/",
        {"cifar-100-binary.tar.gz": "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec"},
    ),
}


def fetch(name: str) -> Path:
    """The folder or archive that holds the data set, downloaded unless it is there already."""
    if name == "sample":
        return Path(str(resources.files("kerastrain.sample")))
    import pooch  # Slow to import, and seldom needed.

    download, folder = DOWNLOADS[name], storage.cache_folder() / "downloads" / name
    downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS, chunk_size=1 << 16)
    with storage.explain_write_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        for done, (file, checksum) in enumerate(download.files.items()):
            try:
                pooch.retrieve(download.base_url + file, checksum, file, folder, downloader=downloader)
            except (OSError, ValueError) as error:  # The errors of requests are OSErrors without a number.
                if getattr(error, "errno", None):
                    raise
                listed = "".join(f"\n  {download.base_url}{file}" for file in list(download.files)[done:])
                raise InputError(
                    f"Cannot download {name}: {_cause(error, file)}. Fetch these files some other way:"
                    f"{listed}\nPut them, still packed, in {folder} and repeat the command."
                ) from error
        if download.class_names and not (folder / "classes.txt").exists():
            storage.write_text(folder / "classes.txt", "\n".join(download.class_names) + "\n")
    return folder if len(download.files) > 1 else folder / next(iter(download.files))


def _cause(error: Exception, file: str) -> str:
    if not isinstance(error, OSError):
        return f"{file} arrived with the wrong checksum"
    if (response := getattr(error, "response", None)) is not None:
        return f"the server answered {response.status_code}"
    return f"the connection failed ({type(error).__name__})"
