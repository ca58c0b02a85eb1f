"""The ridge and patch heads and their blend, on made-up parts of a readout."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score, roc_auc_score

from kerastrain.models.packing import pack
from kerastrain.tasks import Classes, Numbers, Tags, task_for
from kerastrain.training.heads import blend, ridge

COUNT = 200
TWO, LABELS = task_for(Classes(("a", "b"))), np.arange(COUNT) % 2


def noise(seed=0):
    random = np.random.default_rng(seed)
    shapes = {"pooled": (12,), "statistics": (300,), "grid": (20,), "last_patches": (5, 5, 6)}
    return {part: random.normal(size=(COUNT, *shape)).astype(np.float32) for part, shape in shapes.items()}


def fitted(parts, targets=LABELS, task=TWO, groups=None, asked=None):
    groups = np.arange(COUNT) // 2 if groups is None else groups
    shapes = {part: values.shape[1:] for part, values in parts.items()}
    stored = parts | {"last_patches": pack(parts["last_patches"], np.uint8)}

    def read(names, count):
        (asked if asked is not None else []).append((count, sorted(names)))
        return {name: stored[name][:count] for name in names}

    return blend.fit_blend(read, shapes, targets, task, groups % 5, groups)


def auc(logits, labels=LABELS):
    return roc_auc_score(labels[: len(logits)], logits[:, 1] - logits[:, 0])


@pytest.mark.parametrize("part", ["grid", "statistics"])  # fewer values than images, and more
def test_ridge_and_its_folds_are_scikit_learns(part, monkeypatch):
    monkeypatch.setattr(ridge, "_PENALTIES", np.array([0.5]))
    features, folds = noise()[part] + LABELS[:, None].astype("f") / 4 + 3, np.arange(COUNT) // 2 % 5
    head = ridge.fit_ridge(features, LABELS, TWO, folds, np.zeros(2), lambda: None)
    variances = features.var(0)
    scaled = features / np.sqrt(len(variances) * (variances + 0.01 * variances.mean()))
    wanted = np.eye(2)[LABELS] - 0.5
    expected = Ridge(0.5).fit(scaled, wanted).predict(scaled)
    np.testing.assert_allclose(features @ head.kernel + head.bias, expected, atol=1e-3)
    expected = Ridge(0.5).fit(scaled[folds != 2], wanted[folds != 2]).predict(scaled[folds == 2])
    np.testing.assert_allclose(head.held_out[folds == 2], expected, atol=1e-3)


@pytest.mark.parametrize("part", ["statistics", "grid", "last_patches"])
def test_the_weight_goes_to_the_part_that_holds_the_answer(part):
    parts = noise()
    if part == "last_patches":  # one patch, somewhere
        parts[part][np.arange(COUNT), *np.random.default_rng(1).integers(5, size=(2, COUNT)), 0] += 6 * LABELS
    else:
        parts[part][:, :20] += 1.5 * LABELS[:, None]
    result = fitted(parts)
    assert result.shares[part] > 0.7 and auc(result.held_out) > 0.95


def test_noise_scores_no_better_than_chance_out_of_fold():
    assert np.mean([auc(fitted(noise(seed)).held_out) for seed in range(4)]) < 0.56


def test_a_part_that_only_recognises_the_object_gains_nothing_from_its_repeated_shots():
    groups = np.arange(COUNT) // 5
    parts, labels = noise(), groups // 5 % 2
    parts["statistics"] = parts["statistics"][groups] + noise(1)["statistics"] / 10
    parts["grid"] += 0.6 * labels[:, None]
    assert fitted(parts, labels, groups=groups).shares.get("statistics", 0) < 0.2
    assert fitted(parts, labels, groups=np.arange(COUNT)).shares["statistics"] > 0.5


def test_tags_and_numbers_are_blended_too_and_some_may_be_unknown():
    parts = noise()
    values = parts["grid"][:, :2] + np.float32([0, -1])
    unknown = np.where(np.arange(COUNT)[:, None] % [7, 9] == 0, np.float32("nan"), 0)
    tags = (values > 0) + unknown
    result = fitted(parts, tags, task_for(Tags(("a", "b")).measured(tags)))
    assert result.shares["grid"] > 0.7 and roc_auc_score(values > 0, result.held_out) > 0.9
    task = task_for(Numbers(("a", "b")).measured(values + unknown))
    assert r2_score(values, task.targets.unscaled(fitted(parts, values + unknown, task).held_out)) > 0.8


def test_a_class_without_images_is_never_the_answer():
    parts = noise()
    parts["pooled"][:, 0] += 3 * LABELS
    assert fitted(parts, task=task_for(Classes(("a", "b", "c")))).held_out.argmax(1).max() == 1


def test_a_large_set_gives_the_costly_heads_its_first_images_and_these_are_read_first(monkeypatch):
    monkeypatch.setattr(blend, "_MOST_PATCHES", 25 * 60)
    monkeypatch.setattr(blend, "_MOST_IMAGES", 120)
    parts, asked = noise(), []
    parts["grid"] += LABELS[:, None]
    result = fitted(parts, asked=asked)
    summaries = ["grid", "pooled", "statistics"]
    assert asked == [(60, sorted(parts)), (120, summaries), (COUNT, ["pooled"])]
    assert len(result.heads["logistic"].held_out) == COUNT and auc(result.held_out) > 0.95
