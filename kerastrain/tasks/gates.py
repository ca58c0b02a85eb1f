"""What a threshold catches and rejects, and whether that confirms a target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kerastrain.evidence import Evidence
from kerastrain.report import Finding, Section, Table
from kerastrain.tasks.results import Rate

Target = tuple[str, float]  # "recall" or "precision", and the rate that is aimed at

_PROBABILITIES = (0.001, 0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9, 0.99)
_ADVICE = (
    "What each threshold does to the images of the verdict, with 95% intervals in brackets. To use one, "
    "repeat train with --threshold; nothing is trained again. A row that is picked for looking best will do "
    "a little worse on new images, which --target_recall allows for."
)


@dataclass(frozen=True, kw_only=True)
class Gate:
    """The verdict and the table are both made from `rates`, so they count the same images."""

    wanted: str = "defects"  # what the images to catch are called
    others: str = "good parts"
    threshold: float | None = None  # the one in use
    target: Target | None = None
    tried: Sequence[float] = _PROBABILITIES  # the table's other thresholds

    def rates(self, wanted: Evidence, rejected: np.ndarray, scores: np.ndarray) -> dict[str, Rate]:
        """Takes the images to catch and those that were rejected. `scores` are on the thresholds' scale."""
        found = {}
        for ending, marks in {"": rejected, **{f" at {x:g}": scores >= x for x in self.tried}}.items():
            for key, among in (("caught", wanted.values), ("rejected", ~wanted.values)):
                found[key + ending] = Rate.of(replace(wanted, values=marks), among)
        if self.target:
            found["target"] = found["caught"] if self.target[0] == "recall" else Rate.of(wanted, rejected)
        return found

    def verdict(self, rates: Mapping[str, Rate]) -> Finding:
        aim, phrases = {self.target[0]: rates.get("target")} if self.target else {}, []
        if caught := rates.get("caught", aim.get("recall")):
            phrases.append(f"Caught {caught.text} {self.wanted}")
        if rejected := rates.get("rejected"):
            phrases.append(f"rejected {rejected.text} {self.others}")
        if right := aim.get("precision"):
            phrases.append(f"{right.text} rejections were right")
        return verdict("; ".join(phrases), rates.get("target"), self.target)

    def sections(self, rates: Mapping[str, Rate], advice: str = _ADVICE) -> list[Section]:
        """The table of caught against rejected, with one row for each distinct result."""
        if "caught" not in rates:
            return []
        endings = [(least, "", f" at {least:g}") for least in self.tried]
        if self.threshold is not None:
            endings.append((self.threshold, " (in use)", ""))
        rows = {}
        for least, remark, ending in sorted(endings):
            caught, rejected = rates[f"caught{ending}"], rates[f"rejected{ending}"]
            if remark or (caught, rejected) not in rows:
                rows[caught, rejected] = {
                    "Threshold": f"{least:.4g}{remark}",
                    f"Caught {self.wanted}": _cell(caught),
                    f"Rejected {self.others}": _cell(rejected),
                }
        return [Section("Caught against rejected", advice, [Table(list(rows.values()))], in_terminal=True)]


def verdict(counted: str, rate: Rate | None, target: Target | None) -> Finding:
    """Ends the sentence `counted`, which is empty if no image was, with what `rate` says of its target."""
    if not counted:
        return Finding("No image here can check the threshold. Score new images with `eval`.", True)
    if rate is None or target is None:
        return Finding(f"{counted}.")
    (low, high), (name, least), goal = rate.interval, target, f"{100 * target[1]:g}%"
    if low >= least:
        return Finding(f"{counted}; that confirms a {name} of {goal}.")
    if high < least:
        return Finding(f"{counted}; that misses a {name} of {goal}.", True)
    return Finding(f"{counted}; too few to confirm {goal}{'' if name == 'recall' else f' {name}'}.", True)


def _cell(rate: Rate) -> str:
    return "{} ({:.0%} to {:.0%})".format(rate.text, *rate.interval)
