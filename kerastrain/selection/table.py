"""The candidates that suit the data and the effort: the one to start with, and its rivals."""

import itertools
import logging
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from kerastrain.config.model import (
    DEFAULT_WEIGHTS,
    GOOD_PATCHES,
    MODELS,
    PHOTO_MODEL,
    SIGLIP_WEIGHTS,
    SMALL_IMAGE_MODEL,
    TIMM_WEIGHTS,
    ModelConfig,
)
from kerastrain.config.pipeline import InputConfig, Preprocessing
from kerastrain.errors import InputError
from kerastrain.models.hub import HubBusy, WeightsUnavailable
from kerastrain.models.pretrained import describe_pretrained
from kerastrain.records.dataset import DataSet
from kerastrain.selection.candidates import (
    LEAST_SIDE_FOR_PATCHES,
    SMALL_SIDE,
    Backbone,
    Candidate,
    Fit,
    Job,
    Need,
    View,
)
from kerastrain.selection.settings import settings_for

log = logging.getLogger(__name__)

_DINOV2 = Backbone(DEFAULT_WEIGHTS, offers=Need.NOTHING)
_SIGLIP = Backbone(SIGLIP_WEIGHTS, offers=Need.NOTHING)
_MOBILENET = Backbone(TIMM_WEIGHTS["mobilenet_v3_large"])
_RESNET = Backbone("timm/resnet18.a1_in1k")
_FASTNET = Backbone(None, SMALL_IMAGE_MODEL)
_LOW_EFFORT_SIZE = 154  # under half the cost of 224; with fewer pixels, MobileNet does better on photos
_LEAST_PHOTO_SIZE = 160  # half the cost of 224
# With more images, a network from scratch is good if they are small, and too slow to try if they are not.
_MANY_IMAGES = 10_000
_BACKBONE, _VIEW = ("model", "pretrained"), ("image_size", "resize", "crop_fraction")


def first_candidate(job: Job) -> Candidate:
    """The candidate that conflicts least with the user's flags. Among equals, the first listed."""
    reason = "for small images" if job.is_small else "for photos"
    if not job.data.manifest.task.objective.learns_labels:
        return _for_good_parts(job, reason)
    if GOOD_PATCHES in job.given.get("heads", ()):
        raise InputError(f"--heads={GOOD_PATCHES} is for --task=anomaly. Add that, or drop --heads.")
    listed = [Candidate(one, view, fit, reason) for one, view in _backbones(job) for fit in _fits(one, job)]
    return _in_own_shape(min(listed, key=job.conflicts), job)


def _for_good_parts(job: Job, reason: str) -> Candidate:
    """No labels can judge a rival. Flaws are small, so a long shape or high effort doubles the pixels."""
    listed = [Candidate(one, view, Fit.GOOD_PARTS, reason) for one, view in _backbones(job) if one.weights]
    best = min(listed, key=job.conflicts, default=None)
    if best is None or job.conflicts(best)[0] or Need.STEPS in job.needs:
        raise InputError(
            "Good parts are learnt in one pass of frozen, pretrained weights. Drop the flags that ask for "
            "training steps, for --heads or --familiarity, or for a network from scratch."
        )
    if job.limits:
        raise InputError("--task=anomaly has one model. Drop --max_megabytes and --max_milliseconds.")
    best = _in_own_shape(replace(best, fit=Fit.HEAD), job)
    doublings = (job.aspect != 1 and job.effort != "low") + (job.effort == "high")
    for _ in range(0 if job.given.keys() & _VIEW else doublings):
        best = _more_pixels(best, job) or best
    return replace(best, fit=Fit.GOOD_PARTS, reason=reason)


def starting_candidates(job: Job) -> Iterator[Candidate]:
    """What may start the search, the most accurate first. A budget takes the first that meets it."""
    first = [first_candidate(job)]
    if job.given.get("teacher") or job.given.get("distil"):  # These ask for a small network.
        return itertools.chain(_smaller_candidates(job), first)
    return itertools.chain(first, _smaller_candidates(job))


def _smaller_candidates(job: Job) -> Iterator[Candidate]:
    if job.given.keys() & _BACKBONE:
        return
    large, small = (Backbone(TIMM_WEIGHTS[f"mobilenet_v3_{name}"]) for name in ("large", "small"))
    sizes = [None] if job.is_small or "milliseconds" not in job.limits else [None, _LEAST_PHOTO_SIZE]
    for backbone, size in itertools.product((large, small), sizes):
        # Heads may not fit where the same network, fine-tuned, does.
        for fit in (Fit.HEAD, job.tuning, Fit.STEPS, Fit.HEAD_BY_STEPS):
            candidate = _with_backbone(backbone, fit, job, size)
            if not any(job.conflicts(candidate)):
                yield replace(candidate, reason="for the budget" if job.limits else "for a small student")
                if fit != Fit.HEAD:
                    break


def input_for(data: DataSet, given: Mapping[str, Any]) -> InputConfig:
    """What training with these flags would feed a network that asks for no size or scaling of its own."""
    job = Job(data, {**given, "model": "any:network"})
    return InputConfig.pick(settings_for(first_candidate(job), job).values)


def _backbones(job: Job) -> list[tuple[Backbone, View]]:
    """The one that the user named, or those that suit the images, the preferred first."""
    if job.given.keys() & _BACKBONE:
        weights = ModelConfig.pick({"pretrained": job.given.get("pretrained")}).pretrained
        is_open = not (job.is_small or job.given.keys() & {"pretrained", "variant", "channels"})
        weights = TIMM_WEIGHTS.get(job.given["model"]) if is_open else weights
        usual = None if weights else SMALL_IMAGE_MODEL if job.is_small else PHOTO_MODEL
        return [(Backbone(weights, job.given.get("model", usual)), View())]
    if job.is_small:
        both = [(_FASTNET, View()), (_DINOV2, _enlarged(job))]
        unsearched = job.effort == "low" and not job.given.keys() & _MEANT_FOR_FASTNET
        return both[::-1] if unsearched and _are_few_tiles(job) else both
    view = View(_LOW_EFFORT_SIZE if job.effort == "low" else None)
    return [(_DINOV2, view), (_RESNET, view)]


def _are_few_tiles(job: Job) -> bool:
    """Whether small images have the detail that published weights read, and are too few for `fastnet`."""
    return min(job.data.manifest.median_size) >= LEAST_SIDE_FOR_PATCHES and job.examples <= _MANY_IMAGES


def _fits(backbone: Backbone, job: Job) -> tuple[Fit, ...]:
    """The ways to fit this backbone, the preferred first."""
    if backbone.is_small and job.effort == "medium":  # High effort starts from its heads, and tries this.
        return Fit.FINE_TUNE, Fit.STEPS, Fit.HEAD, Fit.HEAD_BY_STEPS
    if backbone.is_small or (backbone.is_published and job.gpu and job.effort != "low"):
        return Fit.HEAD, Fit.FINE_TUNE, Fit.STEPS, Fit.HEAD_BY_STEPS
    if backbone.is_published:
        return Fit.HEAD, Fit.HEAD_BY_STEPS, Fit.FINE_TUNE, Fit.STEPS
    if backbone is _FASTNET:  # Frozen, it would have nothing to offer.
        return (Fit.STEPS,)
    parent = backbone.run and backbone.run.read_record().config
    if parent and parent.choice.fit_head and parent.model.freeze == "backbone":
        return Fit.HEAD, Fit.STEPS, Fit.HEAD_BY_STEPS
    return Fit.STEPS, Fit.HEAD_BY_STEPS


def _enlarged(job: Job) -> View:
    """Small images at four times their size, in whole patches of DINOv2, from 98 px to that of photos."""
    size = 14 * max(round(4 * max(job.data.manifest.median_size) / 14), 7)
    return View(min(size, _LOW_EFFORT_SIZE if job.effort == "low" else 224))


def _pretrained_head(best: Candidate, job: Job) -> Candidate | None:
    return (
        Candidate(_DINOV2, _enlarged(job), Fit.HEAD)
        if job.is_small and job.examples <= _MANY_IMAGES
        else None
    )


def _small_pretrained_head(best: Candidate, job: Job) -> Candidate | None:
    return _with_backbone(_MOBILENET, Fit.HEAD, job) if job.limits and _pretrained_head(best, job) else None


def _in_own_shape(candidate: Candidate, job: Job) -> Candidate:
    """Long pictures keep their proportions, in about as many pixels as the square has."""
    suits = candidate.backbone.is_small or (candidate.fit == Fit.HEAD and candidate.backbone.is_published)
    if not suits or job.given.keys() & _VIEW or job.aspect == 1:
        return candidate
    stretch = math.sqrt(job.aspect)
    return replace(candidate, view=_resized(candidate, job, stretch, 1 / stretch).view)


def _more_pixels(best: Candidate, job: Job) -> Candidate | None:
    """Twice the pixels, where the pictures have them."""
    factor = math.sqrt(2)
    room = math.prod(job.data.manifest.median_size) / math.prod(settings_for(best, job).preprocessing.size)
    return _resized(best, job, factor, factor) if room >= factor**2 else None


def _resized(best: Candidate, job: Job, taller: float, wider: float) -> Candidate:
    settings = settings_for(best, job)
    (height, width), step = settings.preprocessing.size, settings.model.size_step
    height, width = (max(1, round(side / step)) * step for side in (height * taller, width * wider))
    return Candidate(best.backbone, replace(best.view, size=(height, width)), Fit.HEAD)


def _larger_backbone(best: Candidate, job: Job) -> Candidate | None:
    larger = replace(best.backbone, weights="facebook/dinov2-base")
    return Candidate(larger, best.view, Fit.HEAD) if best.backbone.weights == DEFAULT_WEIGHTS else None


def _with_backbone(backbone: Backbone, fit: Fit, job: Job, size: int | None = None) -> Candidate:
    return _in_own_shape(Candidate(backbone, _enlarged(job) if job.is_small else View(size), fit), job)


def _siglip(best: Candidate, job: Job) -> Candidate | None:
    return None if job.is_small else _with_backbone(_SIGLIP, Fit.HEAD, job)


def _tuned(best: Candidate, job: Job) -> Candidate | None:
    """A CPU takes long over a large network, so it tunes only one that the user named, at high effort."""
    affordable = job.gpu or best.backbone.is_small or (job.effort == "high" and "pretrained" in job.given)
    suits = affordable and best.backbone.is_published
    return Candidate(best.backbone, best.view, job.tuning) if suits else None


def _small_network(best: Candidate, job: Job) -> Candidate | None:
    return None if best.backbone.is_small else _with_backbone(_MOBILENET, job.tuning, job)


def _from_scratch(best: Candidate, job: Job) -> Candidate | None:
    suits = best.backbone.weights and not job.is_small and job.examples <= _MANY_IMAGES
    return Candidate(_FASTNET, View(), Fit.STEPS) if suits else None


def _symbols_from_scratch(best: Candidate, job: Job) -> Candidate | None:
    """`fastnet` loses little of pictures that are at most twice its size."""
    return _from_scratch(best, job) if max(job.data.manifest.median_size) <= 2 * SMALL_SIDE else None


def student_of(best: Candidate, job: Job) -> Candidate | None:
    """The best's network, or a small one in place of a default that is too large to tune, with a teacher."""
    if not job.data.manifest.task.objective.learns_labels:
        return None
    if Need.BACKBONE in best.fit.offers:
        return Candidate(best.backbone, best.view, best.fit, taught=True)
    small = best.backbone.is_small or job.given.keys() & _BACKBONE
    network = best if small else _with_backbone(_MOBILENET, Fit.HEAD, job)
    student = Candidate(network.backbone, network.view, job.tuning, taught=True)
    return None if any(job.conflicts(student)) else student


@dataclass(frozen=True, eq=False)
class Rival:
    """One way to challenge the best candidate so far."""

    challenges: Fit | None  # how the best must be fitted, if that matters
    build: Callable[[Candidate, Job], Candidate | None]  # gives None where it does not suit the data
    # For each effort that tries it: the best's loss, over that of a constant answer, from which it does.
    # "gpu" stands for medium effort on a GPU.
    tried_from: Mapping[str, float]
    settled_by: tuple[str, ...]  # Any of these flags makes that part of the choice the user's.
    cost: float = 0  # that of its features, if it is a head, over those of the first candidate
    patch_share: float = 0  # Below high effort, the best's patch heads must carry this much of its blend.

    def is_due(self, job: Job, relative_loss: float, patch_share: float) -> bool:
        """Whether the best's held-out answers give a reason to try it."""
        promising = job.effort == "high" or patch_share >= self.patch_share
        return promising and relative_loss >= self.tried_from[self._effort(job)]

    def against(self, best: Candidate, job: Job) -> Candidate | None:
        """The candidate to try, unless the effort, the data or the user's flags rule it out."""
        if self._effort(job) not in self.tried_from or job.given.keys() & self.settled_by:
            return None
        if self.challenges not in (None, best.fit) or best.backbone.run:
            return None
        candidate = self.build(best, job)
        return candidate if candidate and not any(job.conflicts(candidate)) else None

    def _effort(self, job: Job) -> str:
        return "gpu" if job.gpu and job.effort == "medium" and "gpu" in self.tried_from else job.effort


_ALWAYS = {"medium": 0.0, "high": 0.0}
# With less of the loss left than this, a sample can hardly show that another candidate is better.
_UNSETTLED = {"medium": 0.05, "high": 0.0}
_COSTLY = {"gpu": 0.05, "high": 0.0}
# With this much left, the features may miss what matters.
_FAIR, _POOR = {"medium": 0.1, "high": 0.1}, {"medium": 0.5, "high": 0.3}
_MEANT_FOR_FASTNET = (
    *(*MODELS[SMALL_IMAGE_MODEL].flags, *Preprocessing().values()),
    *("epochs", "batch_size", "accumulation_steps", "max_minutes"),
)
RIVALS = (
    Rival(Fit.STEPS, _pretrained_head, _ALWAYS, (*_BACKBONE, *_MEANT_FOR_FASTNET)),
    Rival(Fit.STEPS, _small_pretrained_head, _ALWAYS, (*_BACKBONE, *_MEANT_FOR_FASTNET)),
    Rival(Fit.HEAD, _more_pixels, _UNSETTLED, _VIEW, cost=2.2, patch_share=0.5),
    Rival(Fit.HEAD, _larger_backbone, {"high": 0.0}, _BACKBONE, cost=8.4),
    Rival(Fit.HEAD, _siglip, _COSTLY, _BACKBONE, cost=2.9),
    Rival(Fit.HEAD, _tuned, _UNSETTLED, ("epochs", "max_minutes")),
    Rival(None, _small_network, _COSTLY, (*_BACKBONE, "epochs", "max_minutes", "freeze", "fit_head")),
    Rival(None, _symbols_from_scratch, _FAIR, (*_BACKBONE, "epochs", "fit_head")),
    Rival(None, _from_scratch, _POOR, (*_BACKBONE, "epochs", "fit_head")),
)


def list_rivals(first: Candidate, job: Job) -> dict[Rival, Candidate]:
    """The rivals that a search may try, each with what it would be if all the heads before it had won."""
    listed, best = {}, first
    for rival in RIVALS:
        if (candidate := rival.against(best, job)) and _can_be_had(candidate.backbone):
            listed[rival] = candidate
            best = candidate if candidate.fit == Fit.HEAD else best
    # Flags that ask for steps, or for a network from scratch, leave nothing to search.
    return listed if best.fit == Fit.HEAD else {}


def _can_be_had(backbone: Backbone) -> bool:
    """A machine with no way to the hub goes without. A passing fault must not change the model."""
    try:
        if backbone.weights:
            describe_pretrained(backbone.weights, backbone.model)
    except HubBusy:
        raise
    except WeightsUnavailable as error:
        log.warning("%s is not among the candidates. %s", backbone.weights, error.reason)
        return False
    return True
