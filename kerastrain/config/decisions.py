"""Settings that turn a trained network's logits into answers. They can change without training again."""

from dataclasses import dataclass

from kerastrain.config.options import Options, option


@dataclass(frozen=True, kw_only=True)
class DecisionConfig(Options):
    title = "Decisions"

    calibrate: bool = option(True, "Fit the probabilities to held-out images, so that 0.9 is right 9 in 10.")
    positive_class: str | None = option(None, "The class to detect: the curves and the targets are about it.")
    target_recall: float | None = option(
        None,
        "Answer --positive_class readily enough to find this share of it. It replaces an earlier target.",
        above=0,
        below=1,
    )
    target_precision: float | None = option(
        None,
        "The share that must be right: of the answers --positive_class, or without it of the accepted ones.",
        above=0,
        below=1,
    )
    familiarity: bool = option(
        True, "Say how familiar each image is. The export then holds features of some training images."
    )
    false_alarm_rate: float = option(
        0.05, "The share of ordinary images that are not accepted, for being unfamiliar.", minimum=0, below=1
    )

    @property
    def target(self) -> tuple[str, float] | None:
        """Which rate has a target, "recall" or "precision", and the target."""
        if self.target_recall:
            return "recall", self.target_recall
        return ("precision", self.target_precision) if self.target_precision else None
