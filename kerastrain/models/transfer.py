"""Gives a network weights from elsewhere. All of them must fit, except for the head's number of outputs."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kerastrain.config.model import is_path
from kerastrain.errors import InputError
from kerastrain.text import some

if TYPE_CHECKING:
    import keras

    from kerastrain.models.network import Network, Tensors

log = logging.getLogger(__name__)

Shapes = Mapping[str, tuple[int, ...]]


def transfer_weights(
    earlier: Network, network: Network, source: str, earlier_classes: Sequence[str], classes: Sequence[str]
) -> bool:
    """Copies weights by position. Returns whether the head was left fresh.

    Each class that `earlier` knew keeps its weights in the head, wherever it now stands, and the other
    classes start fresh. `source` is the user's --pretrained, for messages.
    """
    # A network whose heads are yet to be fitted has no place for the earlier one's.
    dropped = {id(weight) for weight in earlier.votes.weights} if earlier.votes and not network.votes else ()
    values = {id(weight): weight.numpy() for weight in earlier.model.weights if id(weight) not in dropped}
    head, earlier_head = _head_weights(network), [x for x in _head_weights(earlier) if id(x) in values]
    if list(earlier_classes) == list(classes):
        return assign_in_order(network, list(values.values()), source)

    was_at = {name: index for index, name in enumerate(earlier_classes)}
    kept = [index for index, name in enumerate(classes) if name in was_at]
    for old, new in zip(earlier_head, head, strict=False):
        if (*old.shape[:-1], len(classes)) == tuple(new.shape) and old.shape[-1] == len(earlier_classes):
            matched = new.numpy()
            matched[..., kept] = values[id(old)][..., [was_at[classes[index]] for index in kept]]
            values[id(old)] = matched
    if assign_in_order(network, list(values.values()), source):
        return True
    if kept:
        log.info("%s knows %d of these %d classes, and starts their head.", source, len(kept), len(classes))
    else:
        log.info("%s knows none of these classes by name, so a new head is trained.", source)
    return not kept


def assign_in_order(network: Network, values: Sequence[Any], source: str) -> bool:
    """Assigns the network's weights in their order. Returns whether the head was left fresh."""
    weights = enumerate(network.model.weights, 1)
    targets = {f"{weight.path} (weight {number})": weight for number, weight in weights}
    names = [*targets, *(f"weight {index + 1}" for index in range(len(targets), len(values)))]
    return assign(network, targets, dict(zip(names, values, strict=False)), source)


def assign(
    network: Network, targets: Mapping[str, keras.Variable], values: Mapping[str, Any], source: str
) -> bool:
    """Checks every value, then gives it to the target of its name. Returns whether the head stays fresh."""
    values = dict(values)
    for name, target in targets.items():
        if target.name == "positions" and np.ndim(values.get(name, 0)) == 3:  # from another image size
            values[name] = resize_positions(values[name], target.shape[:2])
    in_head = {id(weight) for weight in (*_head_weights(network), *getattr(network.votes, "weights", ()))}
    head = [name for name, weight in targets.items() if id(weight) in in_head]
    names = names_to_load(shapes(targets), shapes(values), head, source, network.model.name)
    for name in names:
        targets[name].assign(values[name])
    return len(names) < len(targets)


def _head_weights(network: Network) -> list[keras.Variable]:
    """The weights whose last axis is the outputs."""
    voting = [x for x in getattr(network.votes, "weights", []) if not x.name.endswith("_centre")]
    return [*voting, *getattr(network.head_layer, "weights", [])]


def renamed(tensors: Tensors, rules: Sequence[tuple[str, str | Callable[[re.Match], str]]]) -> dict[str, Any]:
    """Applies each (pattern, replacement) in turn to every name."""

    def rename(name: str) -> str:
        for pattern, replacement in rules:
            name = re.sub(pattern, replacement, name)
        return name

    return {rename(name): tensor for name, tensor in tensors.items()}


def resize_positions(positions: np.ndarray, grid: Sequence[int], *, antialias: bool = False) -> np.ndarray:
    """Resizes [rows, columns, width] position embeddings as PyTorch's bicubic `interpolate` does."""
    if positions.shape[:2] == tuple(grid):
        return positions
    down, across = (_bicubic(old, new, antialias) for old, new in zip(positions.shape, grid, strict=False))
    return np.einsum("ri,cj,ijw->rcw", down, across, positions, optimize=True).astype(np.float32)


def _bicubic(old: int, new: int, antialias: bool) -> np.ndarray:
    """Returns the [new, old] matrix that resizes one axis. The modes differ in kernel and at the edges."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.arange(old) if antialias else np.arange(-2, old + 2)
    a, reach = (-0.5, max(1, old / new)) if antialias else (-0.75, 1)
    x = np.abs(centres[:, None] - taps) / reach
    weights = np.where(x < 1, ((a + 2) * x - a - 3) * x**2 + 1, a * (((x - 5) * x + 8) * x - 4)) * (x < 2)
    return weights / weights.sum(1, keepdims=True) @ np.eye(old)[taps.clip(0, old - 1)]


def shapes(arrays: Mapping[str, Any]) -> Shapes:
    return {name: tuple(array.shape) for name, array in arrays.items()}


def names_to_load(
    wanted: Shapes, offered: Shapes, head: Collection[str], source: str, model: str
) -> list[str]:
    """Returns all of `wanted`, or all but `head` when the source has another class count or no head."""
    headless = not any(name in offered for name in head)
    other_classes = all(name in offered and offered[name][:-1] == wanted[name][:-1] for name in head) and any(
        offered[name] != wanted[name] for name in head
    )
    names = [name for name in wanted if not ((headless or other_classes) and name in head)]
    faults = [
        f"{name} has shape {offered[name]} there and {wanted[name]} here"
        if name in offered
        else f"{name} is missing"
        for name in names
        if offered.get(name) != wanted[name]
    ]
    faults += [f"{name} has no place in the model" for name in offered if name not in wanted]
    if faults:
        raise InputError(
            f"--pretrained={source} does not fit --model={model}: {some(faults, 1)}. Use the --model, "
            "--channels, --image_size and architecture flags that these weights were trained with."
        )
    if len(names) < len(wanted) and headless:
        log.debug("%s has no head, so a new one is trained.", source)
    elif len(names) < len(wanted):
        had, has = (shapes[next(iter(head))][-1] for shapes in (offered, wanted))
        # Nobody expects published weights to know their classes.
        tell = log.info if is_path(source) else log.debug
        tell("%s has %d classes, so a new head is trained for these %d.", source, had, has)
    return names
