"""Offers the pictures of a folder that are most worth labelling, on a page that saves a table for `train`."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kerastrain.config.evaluation import EmbedConfig
from kerastrain.config.labelling import LabelConfig
from kerastrain.config.model import SIGLIP_WEIGHTS
from kerastrain.errors import InputError
from kerastrain.evaluation.inputs import input_files
from kerastrain.evaluation.labelling import Pictures, Progress, offer
from kerastrain.evidence import Estimate
from kerastrain.models.text_tower import describe_names
from kerastrain.records import groups, images, twins
from kerastrain.records.example import content_digest
from kerastrain.records.names import canonical, in_natural_order
from kerastrain.records.splitting import draw
from kerastrain.reports import label_page, pictures
from kerastrain.reports.audit_page import About
from kerastrain.sources.corrections import read_corrections
from kerastrain.text import some
from kerastrain.workflows import embed
from kerastrain.workflows.review import Review, command

log = logging.getLogger(__name__)

# A random sample this large holds every class that is worth a label, and bounds the cost of a round.
_MOST_UNLABELLED = 4000
_MOST_TO_JUDGE_NAMES = 100


@dataclass(frozen=True)
class Offered:
    rows: list[tuple[str, str]]  # those of next.csv: a file name and its suggestion, which may be empty
    notes: list[str]
    accuracy: Estimate | None  # of a model from the labels so far
    table: Path
    page: Path
    next_command: str


def run(config: LabelConfig) -> Offered:
    review = Review("label", config.output / "next.csv", config.output / "label.html")
    review.require_own()
    saved = config.output / label_page.LABELS_NAME
    files = {
        canonical(path.relative_to(config.input).as_posix()): path for path in input_files([config.input])
    }
    table = config.labels or (saved if saved.is_file() else None)
    earlier = _read_labels(table, files) if table else {}
    named = list(dict.fromkeys(map(canonical, config.classes)))
    texts = None
    if named:  # This comes first, since its download may fail.
        log.info("--classes uses %s, which is a download of 1.5 GB the first time.", SIGLIP_WEIGHTS)
        texts = describe_names(named)
    names, found = _described(files, earlier, config)
    paths = np.array([files[name] for name in names])
    progress = Progress.of(found, _groups(paths[found.labelled]), config.seed)
    rows, suggested = offer(found, config.count)
    notes = label_page.summary(found.labels[found.labelled].tolist(), progress)

    if texts is not None and len(rows):
        judges = np.flatnonzero(found.labelled)[:_MOST_TO_JUDGE_NAMES]
        seen = embed.run(EmbedConfig(input=(*paths[rows], *paths[judges]), pretrained=SIGLIP_WEIGHTS))
        by_name = np.array(named, object)[(seen.embeddings @ texts.T).argmax(1)]
        right = (by_name[len(rows) :] == found.labels[judges]).sum()
        if progress is None or right >= progress.right[: len(judges)].sum():
            suggested = by_name[: len(rows)]
            notes.append("The suggestions come from the class names alone, and may be no better than chance.")

    # Pictures with one suggestion stand together, so that a wrong one stands out.
    cards = sorted(zip(names[rows], suggested, paths[rows], strict=True), key=lambda card: card[1])
    side, offered = pictures.side_for(4 * len(cards)), [card[:2] for card in cards]
    shown = [
        (name, label, pictures.of_image(_decoded(path, side).image, side)) for name, label, path in cards
    ]
    classes = named + in_natural_order(set(earlier.values()) - {"", *named})
    flags = {"data": saved, "image_dir": config.input, "run_dir": "runs/first"}
    title, shareable = config.input.resolve().name, command("train", flags, shareable=True)
    # Two folders may name their pictures alike, so the saved work goes by what the pictures show too.
    key = f"{content_digest(repr((shown, earlier)).encode()):x}"
    review.write(
        ("filename", "suggested"),
        offered,
        lambda checksum: label_page.render(
            shown, classes, earlier, About(title, shareable, checksum, notes), key
        ),
    )
    accuracy = progress.accuracy if progress else None
    return Offered(offered, notes, accuracy, review.table, review.page, command("train", flags))


def _read_labels(table: Path, files: dict[str, Path]) -> dict[str, str]:
    """The labels by the names of `files`. An empty one marks a picture that was passed over."""
    names = {path.resolve(): name for name, path in files.items()}
    labels = {}
    try:
        rows = read_corrections(table, files)
    except InputError as error:
        raise InputError(str(error).replace("--relabel", "--labels").replace("audit", "label")) from error
    for row in rows:
        places = ((base / row.filename).resolve() for base in (Path(), table.parent))
        name = canonical(row.filename)
        name = name if name in files else next(filter(None, map(names.get, places)), name)
        if row.label:
            labels[name] = "" if row.label == label_page.NO_LABEL else row.label
    if missing := [name for name in labels if name not in files]:
        problem = f"{table} names {len(missing):,} picture(s) that --input lacks: {some(missing)}."
        if len(missing) == len(labels):
            raise InputError(f"{problem} Give the folder that was labelled, or another --output or --labels.")
        log.warning("%s Their rows are kept, and not used.", problem)
    return labels


def _described(
    files: dict[str, Path], earlier: dict[str, str], config: LabelConfig
) -> tuple[np.ndarray, Pictures]:
    """The names and features of the pictures that have a row, and of a sample of the others."""
    keys = np.array([content_digest(name.encode()) for name in files], np.uint64)
    draws = dict(zip(files, draw(keys, config.seed), strict=True))
    turns = dict(zip(files, draw(keys, config.seed + 1), strict=True))
    waiting = sorted(files.keys() - earlier.keys(), key=turns.__getitem__)
    if len(waiting) > _MOST_UNLABELLED:
        log.info(
            "Choosing among %s of the %s unlabelled pictures.", f"{_MOST_UNLABELLED:,}", f"{len(waiting):,}"
        )
    later = set(waiting[_MOST_UNLABELLED:])
    wanted = {str(path): name for name, path in files.items() if name not in later}
    seen = embed.run(EmbedConfig(input=tuple(map(Path, wanted)), pretrained=config.pretrained), exact=False)
    names = np.array([wanted[path] for path in seen.filenames], object)
    labels = np.array([earlier.get(name, "") for name in names], object)
    is_open = np.array([name not in earlier for name in names])
    return names, Pictures(seen.embeddings, labels, np.array([draws[name] for name in names]), is_open)


def _groups(paths: Sequence[Path] | np.ndarray) -> np.ndarray:
    """Joins copies, and shots of one object, as conversion does."""
    decoded = (_decoded(path, 3 * twins.SIDE) for path in paths)
    signatures = np.frombuffer(b"".join(twins.signature(one.image, *one.size) for one in decoded), np.uint8)
    signatures = signatures.reshape(-1, twins.SIGNATURE_BYTES)
    copies = groups.by_value(np.unique(signatures, axis=0, return_inverse=True)[1])
    return groups.join(twins.link(signatures), copies)


def _decoded(path: Path, side: int) -> images.Decoded:
    return images.decode(images.read_image_file(path), preview_side=side)
