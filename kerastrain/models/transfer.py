"""The one rule for taking over weights: all must fit, except the head's class count."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from kerastrain.errors import InputError

if TYPE_CHECKING:
    import keras

log = logging.getLogger(__name__)

Shapes = Mapping[str, tuple[int, ...]]


def transfer_weights(source_network: keras.Model, network: keras.Model, source: str | None = None) -> bool:
    """Copies weights by position. Returns whether the head was left fresh, for another class count.

    `source` is what the user gave as --pretrained, for messages.
    """
    # Names may hold process-wide counters, so the target's name the weights of both.
    targets = {f"{weight.path} (weight {index})": weight for index, weight in enumerate(network.weights, 1)}
    values = dict(zip(targets, source_network.weights, strict=False))
    values.update({weight.path: weight for weight in source_network.weights[len(targets) :]})
    return assign(network, targets, values, source or source_network.name)


def assign(
    network: keras.Model, targets: Mapping[str, keras.Variable], values: Mapping[str, Any], source: str
) -> bool:
    """Assigns each target the value of the same name, after checking them all."""
    from kerastrain.models.graph import head_layer

    head_weights = {id(weight) for weight in getattr(head_layer(network), "weights", ())}
    head = [name for name, weight in targets.items() if id(weight) in head_weights]
    names = names_to_load(shapes(targets), shapes(values), head, source, network.name)
    for name in names:
        targets[name].assign(values[name])
    return len(names) < len(targets)


def shapes(arrays: Mapping[str, Any]) -> Shapes:
    return {name: tuple(array.shape) for name, array in arrays.items()}


def names_to_load(
    wanted: Shapes, offered: Shapes, head: Collection[str], source: str, model: str
) -> list[str]:
    """All of `wanted`, or all but `head` when the source has another class count or no head."""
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
        more = f" (and {len(faults) - 1} more)" if len(faults) > 1 else ""
        raise InputError(
            f"--pretrained={source} does not fit --model={model}: {faults[0]}{more}. Use the --model, "
            "--channels, --image_size and architecture flags that these weights were trained with."
        )
    if len(names) < len(wanted):
        last = next(iter(head))
        had = "has no head" if headless else f"has {offered[last][-1]} classes"
        log.info("%s %s, so a new head is trained for these %d classes.", source, had, wanted[last][-1])
    return names
