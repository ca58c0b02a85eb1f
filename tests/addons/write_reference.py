"""Runs the real TensorFlow Addons on seeded numbers, and saves inputs and results for test_parity.py.

Usage, in an environment made from requirements.txt: python write_reference.py OUTPUT.npz
"""

import sys

import numpy as np
import tensorflow as tf
import tensorflow_addons as tfa

STEPS = 24
RATE = 0.05
SHAPES = {"kernel": (4, 3), "bias": (3,)}


def optimizers():
    def sgd():
        return tf.keras.optimizers.legacy.SGD(RATE, momentum=0.9)

    addons, no_bias = tfa.optimizers, {"exclude_from_weight_decay": ["bias"]}
    return {
        "adamw": addons.AdamW(0.01, RATE, **no_bias),
        "adamw_all": addons.AdamW(0.01, RATE),
        "sgdw": addons.SGDW(0.01, RATE, momentum=0.9, **no_bias),
        "sgdw_nesterov": addons.SGDW(0.01, RATE, momentum=0.9, nesterov=True, **no_bias),
        "lamb": addons.LAMB(RATE, weight_decay=0.1, **no_bias),
        "lamb_all": addons.LAMB(RATE, weight_decay=0.1),
        "radam": addons.RectifiedAdam(RATE, weight_decay=0.1),
        "lookahead": addons.Lookahead(sgd(), sync_period=5, slow_step_size=0.3),
        "ranger": addons.Lookahead(addons.RectifiedAdam(RATE)),
        "ema": addons.MovingAverage(sgd(), average_decay=0.6),
        "ema_warmup": addons.MovingAverage(sgd(), average_decay=0.6, dynamic_decay=True),
        "swa": addons.SWA(sgd(), start_averaging=11, average_period=4),
    }


def trajectory(optimizer, arrays):
    """The weights after every step, then those it would export, each as one row."""
    variables = [tf.Variable(arrays[f"first_{name}"], name=name) for name in SHAPES]
    rows = []

    def record():
        rows.append(np.concatenate([variable.numpy().ravel() for variable in variables]))

    for step in range(STEPS):
        # The gradient depends on the weights, so that an error in one step spreads to the next.
        gradients = [v - arrays[f"goal_{name}"][step] for name, v in zip(SHAPES, variables, strict=True)]
        optimizer.apply_gradients(zip(gradients, variables, strict=True))
        record()
    if hasattr(optimizer, "assign_average_vars"):
        optimizer.assign_average_vars(variables)
    record()
    return np.stack(rows)


def main(output):
    random = np.random.default_rng(0)
    arrays = {"version": np.array(tfa.__version__)}
    for name, shape in SHAPES.items():
        arrays[f"first_{name}"] = random.normal(size=shape).astype(np.float32)
        arrays[f"goal_{name}"] = random.normal(size=(STEPS, *shape)).astype(np.float32)
    for name, optimizer in optimizers().items():
        arrays[name] = trajectory(optimizer, arrays)

    for name, schedule in {
        "triangular": tfa.optimizers.TriangularCyclicalLearningRate(0.01, 0.1, step_size=8),
        "triangular2": tfa.optimizers.Triangular2CyclicalLearningRate(0.01, 0.1, step_size=8),
    }.items():
        arrays[name] = np.array([schedule(step) for step in range(56)])

    # Of six classes, the last is never the label and the first is never the answer.
    arrays["labels"] = labels = random.integers(0, 5, 200)
    one_hot = np.eye(6, dtype=np.float32)[labels]
    arrays["logits"] = logits = (random.normal(size=(200, 6)) + one_hot - 9 * np.eye(6)[0]).astype(np.float32)
    for name, settings in {"focal": {}, "focal_other": {"alpha": 0.6, "gamma": 0.5}}.items():
        arrays[name] = tfa.losses.SigmoidFocalCrossEntropy(from_logits=True, **settings)(one_hot, logits)
    for average in (None, "micro", "macro", "weighted"):
        arrays[f"f1_{average or 'each'}"] = tfa.metrics.F1Score(6, average)(one_hot, tf.nn.softmax(logits))
    np.savez(output, **arrays)


if __name__ == "__main__":
    main(sys.argv[1])
