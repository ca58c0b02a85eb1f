"""What each table claims about the images, and whether that agrees with the folders and the other tables."""

import collections
import posixpath
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kerastrain.errors import InputError
from kerastrain.records.names import split_in, split_of_file
from kerastrain.records.source import Item, Label
from kerastrain.sources import labels, words
from kerastrain.sources.classes import LabelledSource, class_lists, class_map
from kerastrain.sources.columns import Roles, choose_roles, one_to_one
from kerastrain.sources.labels import Said
from kerastrain.sources.survey import Survey
from kerastrain.sources.table_files import TEXT_SUFFIXES
from kerastrain.sources.tree import Question, only_tables
from kerastrain.text import some


@dataclass(eq=False)
class Claim:
    """One table's word on the images, in the order of its rows."""

    roles: Roles
    rows: dict[str, int] = field(default_factory=dict)  # the first one of each image
    labels: dict[str, Label] = field(default_factory=dict)  # "" for a blank class
    splits: dict[str, str] = field(default_factory=dict)
    groups: dict[str, str] = field(default_factory=dict)
    doubled: set[str] = field(default_factory=set)  # the images that it lists for two splits
    faults: dict[int, InputError] = field(default_factory=dict)  # of the rows that cannot be used

    @property
    def name(self) -> str:
        return self.roles.table.name

    @property
    def family(self) -> str:
        """Equal for `train1.txt` and `test1.txt`, which belong together."""
        parts = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+|[^\x00-\x7f]+", self.name)
        return " ".join(re.sub("^(train|val|test)(?=list)", "", p) for p in parts if not split_in(p))

    def origin(self, *columns: int | None) -> str:
        titles = [self.roles.table.title(c) or str(c + 1) for c in columns if c is not None]
        return f"{self.name} (column{'s' * (len(titles) > 1)} {some(titles, 8)})" if titles else self.name

    def written(self, row: int) -> str:
        """The image as the row spells it."""
        return self.roles.table.paths[row].replace("\\", "/") or self.name

    def bad_item(self, row: int, cause: InputError) -> Item:
        image = self.roles.table.images[row]
        name = image if isinstance(image, str) and not Path(image).is_absolute() else self.written(row)
        return Item(name, InputError(f"{cause} (line {self.roles.table.lines[row]} of {self.name})"))


def claims_of(survey: Survey, known: Collection[str], source: LabelledSource) -> tuple[list[Claim], bool]:
    """Returns the tables' claims, and whether the labels come from them and from no folder."""
    config = survey.config
    all_roles = [Roles(table, survey.folder_classes(table)) for table in survey.listings.tables]
    choose_roles(all_roles, config, known, source.warn, survey.classes)
    labelled = [roles for roles in all_roles if roles.labels]
    said: dict[Roles, list[Said]] | None = {}
    if labelled:
        _take_class_list(survey, labelled[0], source)
        said = _as_folder_names(survey, labelled, source)
    if by_tables := said is None:
        _require_true_labels(survey, labelled)
        said = dict(
            zip(labelled, labels.read_labels(labelled, config.label_kind, known, source), strict=True)
        )
    by_folder = not any(place.split for place in survey.layout.places.values())
    held_out = words.splits_of([posixpath.basename(roles.table.name) for roles in all_roles])
    claims = []
    for roles in all_roles:
        folder, name = posixpath.split(roles.table.name)
        split = "test" if held_out.get(name) == "test" else words.table_split(name)
        split = split or (split_of_file(folder) if by_folder else None)
        claim = _claim(roles, split, (said or {}).get(roles, ()), ask=config.task == "auto")
        if survey.tree.single or roles.labels or roles.split is not None or claim.splits or claim.groups:
            claims.append(claim)
        elif not config.tables and _is_bare_list(claim, survey):
            others = (table for table in survey.listings.tables if table is not roles.table)
            raise Question(
                f"{claim.name} lists some of the images, without saying what for. Name a list of a split "
                "after it, such as test.txt; give one of images to drop as --exclude; and for classes, make "
                "one table of paths and labels.",
                only_tables(t.name for t in others if len(t.columns) > 1 or words.table_split(t.name)),
            )
    return claims, by_tables


def _is_bare_list(claim: Claim, survey: Survey) -> bool:
    titles = map(claim.roles.table.title, claim.roles.unused())
    is_part = len(claim.rows) < len(survey.images) and Path(claim.name).stem not in survey.classes
    return is_part and all(map(words.is_bare_split, titles))


def _claim(roles: Roles, split: str | None, said: Sequence[Said], *, ask: bool) -> Claim:
    """`said` is what each row says, or empty for a table without labels."""
    claim, table = Claim(roles), roles.table
    further = collections.defaultdict(list)
    for row, image in enumerate(table.images):
        side = roles.split_of(row, split)
        if row in table.overlong:
            image = InputError("the row has more cells than the header; put quotation marks round the label")
        if faults := [x for x in (image, side, said[row] if said else None) if isinstance(x, InputError)]:
            claim.faults[row] = faults[0]
        elif isinstance(image, str):
            if claim.rows.setdefault(image, row) != row:
                further[image].append(row)
            if isinstance(side, str) and claim.splits.setdefault(image, side) != side:
                claim.splits[image] = _held_out(side, claim.splits[image])
                claim.doubled.add(image)
            if group := roles.group_of(row):
                claim.groups[image] = group
    voter = labels.voter_column(roles)
    for image, row in claim.rows.items() if said else ():
        label = said[row]
        if voter is not None or image in further:
            label = labels.one_label(roles, [row, *further[image]], said, voter, ask=ask)
        if isinstance(label, InputError):
            claim.faults[row] = label
        elif label is not None:
            claim.labels[image] = label
    return claim


def _held_out(*splits: str) -> str:
    return max(splits, key=("train", "test", "validation").index)


def _take_class_list(survey: Survey, roles: Roles, source: LabelledSource) -> None:
    root, table = survey.tree.root, roles.table
    source.class_names = table.classes.get(table.title(roles.labels[0]), ())
    used = {root / other.name for other in survey.listings.tables}
    lists = class_lists(survey.tree, table.name, ("classes.txt", "class_names.txt"))
    source.name_classes((path for path in lists if path not in used), survey.config)


def _require_true_labels(survey: Survey, labelled: list[Roles]) -> None:
    """Asks about a table that may hold a model's answers, a class that may be none, and rival columns."""
    config = survey.config
    for table, columns in ((roles.table, roles.labels) for roles in labelled):
        if words.is_named(Path(table.name).stem, words.RESULTS) and not (survey.tree.single or config.tables):
            message = f"{table.name} may hold a model's answers, and not labels. Choose with --tables."
            raise Question(message, survey.without([table]), survey.without())
        unsorted = [
            x for x in table.values(columns[0]) - {words.NO_LABEL} if words.is_named(x, words.UNSORTED)
        ]
        if unsorted and config.format != "table" and not config.label_column and config.task == "auto":
            raise Question(
                f"In {table.name}, the label {min(unsorted)!r} may be a class, or stand for none. For none, "
                f"write {words.NO_LABEL} in those cells.",
                {"format": "table"},
            )
    wide = [roles.table for roles in labelled if not labels.are_classes([roles])]
    if wide and (narrow := [roles.table for roles in labelled if len(roles.labels) == 1]):
        raise Question(
            f"{wide[0].name} has labels in several columns, {narrow[0].name} in one. Choose with --tables.",
            survey.without(narrow),
            survey.without(wide),
        )


def _as_folder_names(
    survey: Survey, labelled: list[Roles], source: LabelledSource
) -> dict[Roles, list[Said]] | None:
    """The tables' rows, spelt as the class folders that they agree with. None if the tables alone count."""
    config, classes = survey.config, survey.plain_classes
    given = config.image_dir or config.path_column or config.label_column
    if len(classes) < 2 or config.label_kind not in ("auto", "single_label"):
        return None
    if given and any(any(roles.folders) for roles in labelled):
        return None
    if not labels.are_classes(labelled):
        raise _folders_or_table(survey, labelled[0], "gives them tags or numbers")
    said = dict(zip(labelled, labels.read_classes(labelled), strict=True))
    pairs: dict[str, set[tuple[str, str]]] = collections.defaultdict(set)
    for roles, rows in said.items():  # Tables with the same column share a spelling.
        both = zip(rows, roles.folders, strict=True)
        pairs[_column_of(roles)] |= {(x, name) for x, name in both if name and x and isinstance(x, str)}
    for roles in labelled:
        own = pairs[_column_of(roles)]
        if not one_to_one(own) or any(x != name and x in classes and not x.isdigit() for x, name in own):
            label, name = min(own, key=lambda pair: (pair[0] == pair[1], pair))
            raise _folders_or_table(survey, roles, f"labels them otherwise ({label!r} in the folder {name})")
        said[roles] = _respelt(survey, roles, said[roles], dict(own), source)
    return None if _tables_stand_alone(survey, labelled) else said


def _column_of(roles: Roles) -> str:
    return f"{Path(roles.table.name).suffix} {roles.table.flag_value(roles.labels[:1])}"


def _folders_or_table(survey: Survey, roles: Roles, difference: str) -> Question:
    return Question(
        f"{survey.tree.shown} has image folders and {roles.table.name}, which {difference}. Choose with "
        "--format=table or --format=folders.",
        {"format": "table"},
        {"label_column": "none"},
    )


def _tables_stand_alone(survey: Survey, labelled: list[Roles]) -> bool:
    """Whether lists give most images their labels and splits, so that their spelling of the classes holds."""
    plain = [r.table for r in labelled if r.table.name.lower().endswith(TEXT_SUFFIXES) and not r.table.by_id]
    return (
        len(plain) == len(survey.listings.tables)
        and any(
            roles.split is not None or words.table_split(roles.table.name) == "train" for roles in labelled
        )
        and 2 * sum(map(len, plain)) >= len(survey.images)
        and not any(place.split for place in survey.layout.places.values())
    )


def _respelt(
    survey: Survey, roles: Roles, rows: list[Said], spelling: dict[str, str], source: LabelledSource
) -> list[Said]:
    """Also matches the labels of images outside the class folders: as numbers, or through a class list."""
    classes, own = survey.plain_classes, {label for label in rows if isinstance(label, str) and label}
    numbers = {label: int(label) for label in own - spelling.keys() if label.isdecimal()}
    by_number = {int(name): name for name in classes if name.isdecimal()}
    if numbers and classes <= set(source.class_names):
        names, index = class_map(set(numbers.values()), source)
        by_number = {number: names[index[number]] for number in numbers.values()}
    spelling = {label: by_number[n] for label, n in numbers.items() if n in by_number} | spelling
    spelling |= dict.fromkeys(own.intersection(labels.HIDDEN) - classes - spelling.keys(), "")
    if (unknown := own - classes - spelling.keys()) and classes - own - set(spelling.values()):
        raise Question(
            f"The labels in {roles.table.name}, such as {min(unknown)!r}, are not the names of the class "
            f"folders, such as {min(classes)!r}. Spell them alike or, for numbers, add a classes.txt with "
            "the folders' names in that order.",
            survey.without([roles.table]),
        )
    return [
        spelling.get(label, label) or None if isinstance(label, str) and label else label for label in rows
    ]


def _rivalry(claims: Sequence[Claim], first: Claim, second: Claim, difference: str) -> Question:
    """Asks which of two tables holds. Each answer keeps one family of tables, without its rivals."""

    def keeping(kept: Claim, dropped: Claim) -> list[str]:
        family = [claim for claim in claims if claim.family == kept.family and claim is not dropped]
        images = {image for claim in family for image in claim.rows}
        rivals = [
            c for c in claims if bool(c.labels) == bool(dropped.labels) and not images.isdisjoint(c.rows)
        ]
        return [claim.name for claim in claims if claim in family or claim not in (dropped, *rivals)]

    return Question(
        f"The tables {first.name} and {second.name} {difference}. Choose with --tables.",
        only_tables(keeping(first, second)),
        only_tables(keeping(second, first)),
    )


def agreed_labels(claims: Sequence[Claim]) -> dict[str, Label | None]:
    """Each image's label, in the order of the tables' rows."""
    agreed: dict[str, Label | None] = {}
    classes: set[str] = set()
    for claim in claims:
        for image, label in claim.labels.items():
            earlier = label if label == "" else agreed.setdefault(image, label)
            if earlier is not label and _shown(earlier) != _shown(label):
                other = next(other for other in claims if other.labels.get(image) is earlier)
                difference = f"label {image} as {_shown(earlier)} and {_shown(label)}"
                raise _rivalry(claims, other, claim, difference)
        own = {label for label in claim.labels.values() if isinstance(label, str) and label}
        if len(own) > 1 < len(classes) and own.isdisjoint(classes):
            # Splits may have classes of their own, but not in another column or as numbers for names.
            titles = [one.roles.table.flag_value(one.roles.labels) for one in (claims[0], claim)]
            if titles[0] != titles[1] or all(map(str.isdigit, own)) != all(map(str.isdigit, classes)):
                difference = f"share no class: {some(sorted(classes))}; and {some(sorted(own))}"
                question = _rivalry(claims, claims[0], claim, difference)
                raise Question(str(question), {"label_column": titles[0]}, *question.answers)
        classes |= own
    return agreed


def _shown(label: Label) -> str:
    if not isinstance(label, tuple):
        return repr(label)
    return "; ".join(sorted(name if x == 1 else f"{name} {x:.7g}" for name, x in label if x)) or "no tag"


def agreed_splits(claims: Sequence[Claim], warn: Callable[[str], None]) -> dict[str, tuple[str, Claim]]:
    """Each listed image's split, and the table that gives it. One that is listed twice stays held out."""
    given: dict[str, set[str]] = collections.defaultdict(set)
    for claim in claims:
        given[claim.family] |= set(claim.splits.values())
    agreed: dict[str, tuple[str, Claim]] = {}
    doubled = {image for claim in claims for image in claim.doubled}
    for claim in claims:
        for image, split in claim.splits.items():
            earlier, other = agreed.setdefault(image, (split, claim))
            if earlier == split:
                continue
            if _held_out(earlier, split) == split:
                agreed[image] = (split, claim)
            if "test" not in (earlier, split) and re.search("(?i)train.?val", f"{claim.name} {other.name}"):
                continue  # A list called trainval holds the validation images too.
            if other.family == claim.family:
                doubled.add(image)
            elif len(given[other.family]) > 1 < len(given[claim.family]):
                raise _rivalry(claims, other, claim, f"put {image} in {earlier} and in {split}")
    if doubled:
        example = f"{min(doubled)} in {agreed[min(doubled)][0]}"
        warn(f"{len(doubled):,} image(s) are listed for two splits and were kept in one, such as {example}.")
    return agreed
