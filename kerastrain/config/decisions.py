"""Settings that turn a trained network's logits into answers. They can change without training again."""

from dataclasses import dataclass

from kerastrain.config.options import Options, option


@dataclass(frozen=True, kw_only=True)
class DecisionConfig(Options):
    title = "Decisions"
    # The flags that set an operating point. Each task takes some of them.
    AIMS = ("positive_class", "good_class", "threshold", "target_recall", "target_precision")

    calibrate: bool = option(True, "Fit the probabilities to held-out images, so that 0.9 is right 9 in 10.")
    positive_class: str | None = option(None, "The class to detect: the curves and the targets are about it.")
    good_class: str | None = option(None, "The class that passes a gate. Every other class is a reject.")
    threshold: float | None = option(
        None,
        "The probability from which an image is --positive_class, is rejected, gets a tag, or is accepted.",
        above=0,
        below=1,
    )
    target_recall: float | None = option(
        None,
        "The share of --positive_class, or of the rejects, to catch. It replaces an earlier target.",
        above=0,
        below=1,
    )
    target_precision: float | None = option(
        None,
        "The share that must be right: of the answers --positive_class, or without it of the accepted ones.",
        above=0,
        below=1,
    )
    familiarity: bool = option(True, "Say how familiar each image is.")
    false_alarm_rate: float = option(
        0.05, "The share of ordinary images that are not accepted, for being unfamiliar.", minimum=0, below=1
    )

    @property
    def asked(self) -> bool:
        """Whether there is anything to fit or to set."""
        return self.calibrate or self.familiarity or any(getattr(self, flag) for flag in self.AIMS)

    @property
    def target(self) -> tuple[str, float] | None:
        """Which rate has a target, "recall" or "precision", and the target."""
        if self.target_recall:
            return "recall", self.target_recall
        return ("precision", self.target_precision) if self.target_precision else None
