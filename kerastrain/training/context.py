"""What a callback can see of the run, as `self.model.context`."""

from dataclasses import dataclass, field
from typing import Any

import keras


@dataclass
class Position:
    """Where a run stands, apart from its variables. A checkpoint stores it as JSON."""

    step: int = 0  # steps done
    closed_at: int = 0  # the step at which an epoch was last validated and ended
    ended: bool = False  # a callback ended the run early
    logs: dict[str, float] = field(default_factory=dict)
    callbacks: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False, kw_only=True)
class Context:
    model: keras.Model  # the TrainStep
    dataset: Any
    callbacks: list[keras.callbacks.Callback]
    total_steps: int
    steps_per_epoch: int
    parallel_mode: str  # single, mirrored or multi_worker
    device_count: int
    is_chief: bool
    mode: str = "train"  # "eval" while validating
    step: int = 0  # steps done
    epoch: int = 0  # from 0, as Keras counts
    batch: Any = None  # the current batch, when some callback has a batch hook and no `every_steps`
    outputs: dict[str, float] = field(default_factory=dict)  # what the last step returned
    history: dict[str, list[float]] = field(default_factory=dict)  # each epoch's logs in this process
    paused: bool = False
    signal: int = 0  # the one that asked for the pause
    closed_at: int = 0
    # Of this process, leaving out the first steps, which trace the graph.
    timed_steps: int = 0
    step_seconds: float = 0.0
    input_seconds: float = 0.0

    @property
    def network(self) -> keras.Model:
        return self.model.network

    @property
    def loss(self) -> Any:
        return self.model.loss

    @property
    def optimizer(self) -> keras.optimizers.Optimizer:
        return self.model.optimizer

    @property
    def total_epochs(self) -> int:
        return -(-self.total_steps // self.steps_per_epoch)

    @property
    def finished(self) -> bool:
        return self.closed_at == self.step and (self.model.stop_training or self.step >= self.total_steps)

    def request_stop(self) -> None:
        """Ends the run after this step, like setting `model.stop_training`."""
        self.model.stop_training = True

    def request_pause(self) -> None:
        """Leaves the loop after this step, so that a later call can go on."""
        self.paused = True

    def stateful_callbacks(self) -> dict[str, Any]:
        """Returns the callbacks that have `get_state` and `set_state`, by their class's name."""
        found: dict[str, Any] = {}
        for callback in self.callbacks:
            if hasattr(callback, "get_state") and hasattr(callback, "set_state"):
                name = type(callback).__name__
                while name in found:
                    name += "+"
                found[name] = callback
        return found

    def position(self) -> Position:
        states = {name: callback.get_state() for name, callback in self.stateful_callbacks().items()}
        return Position(self.step, self.closed_at, bool(self.model.stop_training), self.outputs, states)
