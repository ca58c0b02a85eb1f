"""Parts a network into the backbone that makes features and the head that scores them."""

import keras

from kerastrain.errors import InputError
from kerastrain.models.graph import is_functional, trace


def split_backbone(network: keras.Model) -> tuple[keras.Model, keras.Model]:
    """Returns (backbone, head), which share the network's variables and together compute what it does.

    The head starts at the last layer with weights, or at the dropout just before it.
    """
    if is_functional(network):
        twin, calls = trace(network)
        weighted = [index for index, call in enumerate(calls) if getattr(call.operation, "weights", None)]
        start = weighted[-1] if len(weighted) > 1 else 0
        while start > 0 and isinstance(calls[start - 1].operation, keras.layers.Dropout):
            start -= 1
        made_in_head = {id(x) for call in calls[start:] for x in keras.tree.flatten(call.output)}
        crossing = {id(x): x for call in calls[start:] for x in call.inputs if id(x) not in made_in_head}
        if start > 0 and len(crossing) == 1:
            (features,) = crossing.values()
            backbone = keras.Model(twin.inputs[0], features, name="backbone")
            return backbone, keras.Model(features, twin.outputs[0], name="head")
    raise InputError(
        f"Cannot tell the backbone of {network.name} from its head, which --freeze=backbone and "
        "--backbone_rate need. Return a functional or Sequential model that ends in a layer for the classes."
    )


def freeze_backbone(network: keras.Model) -> None:
    """Leaves only the head to train. Keras runs a frozen BatchNorm layer in inference mode."""
    for layer in split_backbone(network)[0].layers:
        layer.trainable = False
