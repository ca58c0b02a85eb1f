"""A callback that looks inside the run and ends it once the loss is low enough.

From the repository's root:

    kerastrain train --recipe=quickstart --run_dir=runs/own --callbacks=examples.custom_callback:StopAtLoss
"""

from typing import Any

import keras


class StopAtLoss(keras.callbacks.Callback):
    def __init__(self, target: float = 1.0, patience: int = 5) -> None:
        super().__init__()
        self.target, self.patience = target, patience
        self.good_steps = 0

    def on_train_begin(self, logs: dict[str, float] | None = None) -> None:
        run = self.model.context
        print(
            f"{run.network.name} with {type(run.optimizer).__name__} on {run.device_count} device(s) "
            f"({run.parallel_mode}): {run.total_epochs} epochs, {len(run.callbacks)} callbacks"
        )

    def on_train_batch_end(self, batch: int, logs: dict[str, float]) -> None:
        run = self.model.context
        self.good_steps = self.good_steps + 1 if logs["batch_loss"] < self.target else 0
        if self.good_steps >= self.patience:
            images, _ = self.model.distribute_strategy.experimental_local_results(run.batch)[0]
            print(f"Stopping at step {run.step} of {run.total_steps}, on a batch of shape {images.shape}.")
            run.request_stop()

    # With these two, the count is part of every checkpoint.
    def get_state(self) -> dict[str, Any]:
        return {"good_steps": self.good_steps}

    def set_state(self, state: dict[str, Any]) -> None:
        self.good_steps = state["good_steps"]
