from types import SimpleNamespace

import pytest

from kerastrain.runs.checkpoints import Checkpoint, CheckpointFolder
from kerastrain.tasks import Classes, task_for
from kerastrain.training import state
from kerastrain.training.callbacks.saving import Best


@pytest.fixture
def kept(tmp_path, monkeypatch):
    """Returns the step that is kept, given each epoch's metrics. Every epoch is a resumed process."""
    monkeypatch.setattr(state, "weights_of", lambda *_: {})
    folder = CheckpointFolder(tmp_path)

    def run(metric, first=None, **columns):
        saved = None
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        for step, row in list(enumerate([first, *rows]))[first is None :]:
            best = Best(folder, None, task_for(Classes(("a", "b"))), metric, None)
            best.set_model(SimpleNamespace(context=SimpleNamespace(step=step, is_chief=True)))
            if saved:
                best.set_state(saved)
            metrics = {"loss": 1.0, "margin": 0.03} | row
            best.on_test_end(metrics)
            if step:
                best.on_epoch_end(step - 1, {f"val_{name}": value for name, value in metrics.items()})
            saved = best.get_state()
        return Checkpoint.read(folder.best).state["step"]

    return run


@pytest.mark.parametrize(("metric", "step"), [("auto", 2), ("accuracy", 1), ("loss", 3)])
def test_the_default_passes_over_always_answering_the_large_class(kept, metric, step):
    columns = {"accuracy": [0.95, 0.9, 0.9], "balanced_accuracy": [0.5, 0.85, 0.7], "loss": [3, 2, 1]}
    assert kept(metric, **columns) == step


@pytest.mark.parametrize(("metric", "step"), [("auto", 3), ("balanced_accuracy", 1)])
def test_an_early_peak_gives_way_within_chance_and_no_further(kept, metric, step):
    assert kept(metric, balanced_accuracy=[0.9, 0.7, 0.88, 0.86, float("nan")]) == step


@pytest.mark.parametrize(("later", "step"), [([0.89, 0.9], 0), ([0.91, 0.9], 1), ([0.92, 0.91], 2)])
def test_the_first_weights_stand_until_they_are_beaten(kept, later, step):
    assert kept("auto", {"balanced_accuracy": 0.9}, balanced_accuracy=later, loss=[0.1, 0.1]) == step
