"""Names every variable of a run, to put it in a checkpoint and get it back.

Names come from positions, because Keras's own paths hold counters that differ between processes.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from kerastrain.errors import InputError
from kerastrain.training.step import TrainStep

Arrays = dict[str, np.ndarray]

# These may be absent, so that a run can change its precision.
_OPTIONAL = "loss_scale/"
_AVERAGED = "averaged/"


def live_weights(network: keras.Model) -> Arrays:
    return {name: variable.numpy() for name, variable in _network_variables(network).items()}


def weights_of(network: keras.Model, model: TrainStep) -> Arrays:
    """Returns the live weights and their averages. `model` may train only a part of `network`."""
    names = {id(variable): name for name, variable in _network_variables(network).items()}
    averages = {_AVERAGED + names[id(variable)]: value.numpy() for variable, value in model.averaged_values()}
    return live_weights(network) | averages


def capture(network: keras.Model, model: TrainStep) -> Arrays:
    return weights_of(network, model) | {name: v.numpy() for name, v in _step_variables(model).items()}


def holds_only_weights(arrays: Arrays) -> bool:
    """Whether no step has been taken from these weights, as with a fitted head."""
    return "counters/steps" not in arrays


def restore(network: keras.Model, model: TrainStep, arrays: Arrays) -> None:
    variables = _network_variables(network) | _step_variables(model)
    if model.fixed_loss_scale or not model.scales_loss or f"{_OPTIONAL}scale" not in arrays:
        variables = _without(_OPTIONAL, variables)
        arrays = _without(_OPTIONAL, arrays)
    _assign(variables, _without(_AVERAGED, arrays))


def restore_for_inference(network: keras.Model, arrays: Arrays) -> None:
    names = [name for name in arrays if name.startswith("network/")]
    _assign(_network_variables(network), {name: arrays.get(_AVERAGED + name, arrays[name]) for name in names})


def _network_variables(network: keras.Model) -> dict[str, Any]:
    return {f"network/{index:04d}.{weight.name}": weight for index, weight in enumerate(network.weights)}


def _step_variables(model: TrainStep) -> dict[str, Any]:
    in_network = {id(weight) for weight in model.network.weights}
    variables = {
        "counters/steps": model.counters.steps,
        "counters/skipped": model.counters.skipped,
        "counters/skipped_in_a_row": model.counters.skipped_in_a_row,
        "metrics/sums": model.totals.sums,
        "metrics/at_reset": model.totals.at_reset,
        **_numbered("optimizer", model.inner_optimizer.variables),
        **_numbered("step", [weight for weight in model.weights if id(weight) not in in_network]),
    }
    for averager in model.averagers:
        variables |= _numbered(averager.name, averager.variables)
    if model.scales_loss:
        variables[f"{_OPTIONAL}scale"] = model.optimizer.dynamic_scale
        variables[f"{_OPTIONAL}good_steps"] = model.optimizer.step_counter
    return variables


def _numbered(group: str, variables: Sequence[Any]) -> dict[str, Any]:
    return {f"{group}/{index:04d}": variable for index, variable in enumerate(variables)}


def _without(prefix: str, named: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in named.items() if not name.startswith(prefix)}


def _assign(variables: Mapping[str, Any], arrays: Arrays) -> None:
    for name in sorted({*variables, *arrays}):
        wanted = tuple(variables[name].shape) if name in variables else "absent"
        found = arrays[name].shape if name in arrays else "absent"
        if wanted != found:
            raise InputError(
                f"The checkpoint does not fit this model: {name} is {found} there and {wanted} here. "
                "Use the model that the run was trained with, or start a new --run_dir."
            )
    for name, variable in variables.items():
        variable.assign(arrays[name])
