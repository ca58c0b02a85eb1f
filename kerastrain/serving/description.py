"""What a version says about itself, in its `assets.extra` folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kerastrain import storage
from kerastrain.config.data import FULL_RANGE
from kerastrain.config.pipeline import Preprocessing
from kerastrain.errors import InputError
from kerastrain.tasks import NEWEST_FORMAT, Task, read_task

EXTRAS = Path("assets.extra")
PROVENANCE = EXTRAS / "provenance.json"
LABELS = EXTRAS / "labels.txt"
EXAMPLE = EXTRAS / "example.jpg"


@dataclass(frozen=True)
class Description:
    task: Task
    preprocessing: Preprocessing
    signatures: dict[str, Any]  # the flags that shape the signatures
    provenance: dict[str, Any]
    identity: str  # equal for two exports of the same weights and settings
    check: dict[str, Any]  # the fields of `verify.Check`
    pixel_range: tuple[int, int] = FULL_RANGE

    def write(self, version: Path) -> None:
        fields = {"classes": self.task.classes, **vars(self)}
        fields |= {"task": self.task.to_json(), "preprocessing": self.preprocessing.values()}
        text = json.dumps({"format_version": self.task.format_version, **fields}, indent=2)
        (version / PROVENANCE).write_text(text + "\n", encoding="utf-8")
        # Line N is class N, so a line break within a name becomes a space.
        lines = "".join(" ".join(name.splitlines()) + "\n" for name in self.task.classes)
        (version / LABELS).write_bytes(lines.encode("utf-8", "backslashreplace"))

    @classmethod
    def read(cls, version: Path) -> "Description":
        path = version / PROVENANCE
        if not path.is_file():
            raise InputError(
                f"{version} has no {PROVENANCE}, so its classes and preprocessing are unknown. "
                "Give a whole version folder that `kerastrain export` wrote."
            )
        return storage.read_versioned(path, NEWEST_FORMAT, cls._parse, "Export the run again.")

    @classmethod
    def _parse(cls, fields: dict[str, Any]) -> "Description":
        return cls(
            task=read_task(fields["classes"], fields.get("task", {})),
            preprocessing=Preprocessing.of(fields["preprocessing"]),
            signatures=dict(fields["signatures"]),
            provenance=dict(fields["provenance"]),
            identity=fields["identity"],
            check=dict(fields["check"]),
            pixel_range=tuple(fields.get("pixel_range", FULL_RANGE)),
        )
