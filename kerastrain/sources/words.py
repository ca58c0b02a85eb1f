"""Every name that means something in a source. Most only raise a question, or settle what content allows."""

import re
from collections.abc import Collection

from kerastrain.records.names import split_in, words

# The exact names that keep their meaning whatever the content.
NO_LABEL = "no_label"  # a folder of unlabelled images, or such an image's cell
UNKNOWN = "unknown"  # the same, as the only folder of a held-out split
SAMPLE_SUBMISSION = "samplesubmission"  # a table of made-up labels
PROSE = re.compile(r"(readme|licen[cs]e)(\.\w+)*(?<![ct]sv)", re.IGNORECASE)  # It may credit each image.
LABEL_SUFFIXES = (".cls", ".label", ".class")  # of a file that holds one image's label

# Each pattern is matched against a whole name, in lower case and without anything but its letters.
_PICTURES = "(jpe?g|png|raw|all|full|original|resized)?(images?|imgs?)|data(set)?|files|uploads?|media"
_PARTS = "part|batch|chunk|shard|set|subset|vol|volume|disk|archive|folder|dir"
STORAGE = re.compile(f"{_PICTURES}|photos|pictures|pics")
NUMBERED_STORAGE = re.compile(f".*({_PICTURES})({_PARTS})?|{_PARTS}")
UNSORTED = re.compile(
    "(no|not|without|missing|un|to|tobe|needs?)(label|tag|annotat|classif|sort|categori[sz])(s|i?ed|led|ged)?"
)
_TO_PREDICT = re.compile("(seg|to|for)?pred(ict(ions?)?)?|inference")
RESULTS = re.compile(".*(submission|prediction)s?(format|example|template)?")
ANSWERS = re.compile(".*(label|annot|truth|solution).*")
MASK = re.compile(r"masks?|seg(mentation(class|object)?)?s?|trimaps?|annotations?|(ground)?truth|gt|labels?")

PATH_TITLE = re.compile(r"(image|img|file|photo|picture)?s?(id|name|filename|path|filepath|file|index)?s?")
LABEL_TITLE = re.compile(r"(label|class|category|target|breed|species|diagnosis)(s|es|name|id|index|idx)?")
LIKELY_LABEL_TITLE = re.compile(r"dx|cls|choice|tags?|.*(label|class|category)(s|es|name|id)?")
# These may tell what is pictured, while another column holds what is to be learnt of it.
SUBJECT_TITLE = re.compile(r".*(category|breed|species)(s|es|name|id|index|idx)?")
CLASS_TITLE = re.compile(r".*(class|categor|code|diagnos|species|breed).*|.*(idx|index)")
TAGS_TITLE = re.compile(r".*(tags|labels|classes|categories|attributes|attributeids|genres|findings)")
SPLIT_TITLE = re.compile(r"(data)?(split|set|subset|usage|phase)|.*partition")
VERDICT_TITLE = re.compile(r"confidence|(is)?present")
VOTER_TITLE = re.compile("annotator")
_ID = "(id|uid|no|nr|number|name)?"
KIND_TITLE = re.compile("group|part|piece|lesion|specimen|subject")
GROUP_TITLE = re.compile(f"({KIND_TITLE.pattern}|patient|participant|serial){_ID}")
LIKELY_GROUP_TITLE = re.compile(
    "(person|animal|individual|sample|slide|case|study|series|scan|video|clip|sequence|session|visit|scene"
    f"|plant|product|lot|batch|cam(era)?|day){_ID}"
)
MEASURE_TITLE = re.compile(  # These are no labels if they hold whole numbers.
    r"(bbox|box|roi|image|img|file|original)?(width|height|channels|bytes|[xy](min|max))|filesize|index"
    r"|unnamed|k?fold"
)
BOOKKEEPING_TITLE = re.compile("annotator|createdat|updatedat")  # as labelling tools write them
REMARK_TITLE = re.compile(  # These are no rivals of class folders.
    r".*(url|link|licen[cs]e|author|photographer|credit|caption|description|comment)|notes?|date|format|source"
)
_HELD_OUT = re.compile(".*h[eo]ldout.*")


def letters(name: str) -> str:
    return "".join(words(name))


def is_named(name: str, pattern: re.Pattern[str]) -> bool:
    return bool(pattern.fullmatch(letters(name)))


def is_id(title: str) -> bool:
    return words(title)[-1:] in (["id"], ["uid"])


def has_digit(name: str) -> bool:
    return any(map(str.isdigit, name))


def without_split(name: str) -> str:
    return "".join(word for word in words(name) if not split_in(word))


def stores_files(name: str) -> bool:
    """Whether a folder's name says nothing of what its images show: `images`, `part_2`, `train_data`."""
    rest = without_split(name)
    if not rest:
        return bool(split_in(name))
    return bool(STORAGE.fullmatch(rest) or (has_digit(name) and NUMBERED_STORAGE.fullmatch(rest)))


def names_subject(name: str) -> bool:
    """Whether a folder is one patient's or one day's: `patient007`, `visit_2`."""
    return has_digit(name) and (is_named(name, GROUP_TITLE) or is_named(name, LIKELY_GROUP_TITLE))


def says_unlabelled(name: str) -> bool:
    return is_named(name, UNSORTED) or is_named(name, _TO_PREDICT)


def is_bare_split(name: str) -> bool:
    """Whether a name is a split's and nothing else: `val` and `Training Set`, but not `freight_train`."""
    rest = without_split(name)
    return bool(split_in(name)) and (rest == "set" or stores_files(name))


def table_split(name: str) -> str | None:
    """The split in a table's own name, as in `trainlist01.txt`, `train_val.txt` or a sheet called Test."""
    parts = words(re.split("[/#]", name)[-1])
    splits = {split_in(re.sub("(list|labels?|images|files|ids)$", "", word)) for word in parts} - {None}
    if "partition" in parts:  # It tells all the splits apart.
        return None
    return "train" if splits == {"train", "validation"} else splits.pop() if len(splits) == 1 else None


def splits_of(names: Collection[str]) -> dict[str, str]:
    """The split that each of these names stands for. Where none is called test, another may play its part."""
    splits = {name: split for name in names if (split := split_in(name))}
    if "test" in splits.values() or not splits:
        return splits
    if held_out := [name for name in names if name not in splits and is_named(name, _HELD_OUT)]:
        return splits | dict.fromkeys(held_out, "test")
    validating = [name for name in splits if splits[name] == "validation"]
    evaluating = [name for name in validating if {"eval", "evaluation"}.intersection(words(name))]
    return splits | dict.fromkeys(evaluating if len(evaluating) < len(validating) else (), "test")
