import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, r2_score

from kerastrain.tasks import Classes, Numbers, task_for
from kerastrain.training.heads import logistic as heads

TASK = task_for(Classes(("a", "b", "c")))


def made_up(count, width, signal=1.0):
    random = np.random.default_rng(0)
    targets = np.arange(count) % 3
    features = random.normal(size=(count, width)) + signal * random.normal(size=(3, width))[targets] / 2 + 5
    return features.astype(np.float32), targets, np.arange(count) // 3 % 5


def probabilities(logits):
    return np.exp(logits) / np.exp(logits).sum(1, keepdims=True)


def reference(features, targets, penalty):
    return LogisticRegression(C=1 / penalty, tol=1e-10, max_iter=5000).fit(features.astype(float), targets)


@pytest.mark.parametrize(("count", "width"), [(150, 10), (45, 80)])
def test_the_head_and_its_folds_are_scikit_learns_at_the_same_penalty(count, width):
    features, targets, folds = made_up(count, width)
    head = heads.fit_head(features, targets, TASK, folds)
    expected = reference(features, targets, head.penalty).predict_proba(features)
    np.testing.assert_allclose(probabilities(features @ head.kernel + head.bias), expected, atol=5e-3)
    for rows, logits in head.out_of_fold(features):
        others = np.setdiff1d(np.arange(count), rows)
        expected = reference(features[others], targets[others], head.penalty).predict_proba(features[rows])
        np.testing.assert_allclose(probabilities(logits), expected, atol=1e-2)


def test_the_penalty_has_the_least_held_out_loss():
    features, targets, folds = made_up(150, 30)
    picked = heads.fit_head(features, targets, TASK, folds).penalty

    def held_out_loss(penalty):
        fitted = (reference(features[folds != k], targets[folds != k], penalty) for k in range(5))
        return sum(
            log_loss(targets[folds == k], model.predict_proba(features[folds == k]))
            for k, model in enumerate(fitted)
        )

    assert held_out_loss(picked) < min(held_out_loss(picked * 3), held_out_loss(picked / 3))


def test_features_of_noise_score_no_better_than_chance_out_of_fold():
    features, targets, folds = made_up(90, 300, signal=0)
    head = heads.fit_head(features, targets, TASK, folds)
    right = sum((logits.argmax(1) == targets[rows]).sum() for rows, logits in head.out_of_fold(features))
    assert right < 45


def test_small_chunks_and_few_picking_folds_give_every_fold_its_head(monkeypatch):
    features, targets, folds = made_up(150, 10)
    monkeypatch.setattr(heads, "_VALUES_PER_CHUNK", 200)
    monkeypatch.setattr(heads, "_ENOUGH_TO_PICK", 40)
    head = heads.fit_head(features, targets, TASK, folds)
    assert sorted(np.concatenate([rows for rows, _ in head.out_of_fold(features)])) == list(range(150))
    expected = reference(features, targets, head.penalty).predict_proba(features)
    np.testing.assert_allclose(probabilities(features @ head.kernel + head.bias), expected, atol=5e-3)


@pytest.mark.parametrize(("mistyped", "least"), [(99999, 0.99), (-4000, 0.99), (900, 0.98)])
def test_one_wild_number_does_not_spoil_the_head(mistyped, least):
    random = np.random.default_rng(0)
    features = random.normal(size=(600, 20)).astype(np.float32)
    weights = (250 + features @ random.normal(0, 10, (20, 1)) + random.normal(0, 2, (600, 1))).astype("f")
    typed = weights[:300].copy()
    typed[7] = mistyped
    task = task_for(Numbers(("grams",)).measured(typed))
    head = heads.fit_head(features[:300], typed, task, np.arange(300) % 5)
    assert r2_score(weights[300:], task.targets.unscaled(features[300:] @ head.kernel + head.bias)) > least
