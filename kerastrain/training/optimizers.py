"""Chooses the update rule, and each variable's rate multiplier and weight decay."""

import logging
from collections.abc import Callable

import keras

from kerastrain.config.optimization import OptimizerConfig
from kerastrain.training import update_rules as rules

log = logging.getLogger(__name__)

# The rule, and whether decay joins the gradient (L2) or is applied apart from it.
_OPTIMIZERS: dict[str, tuple[type[rules.UpdateRule], bool]] = {
    "sgd": (rules.SGD, True),
    "momentum": (rules.SGD, True),
    "sgdw": (rules.SGD, False),
    "adam": (rules.Adam, True),
    "adamw": (rules.Adam, False),
    "lamb": (rules.Lamb, False),
    "radam": (rules.RectifiedAdam, False),
    "rmsprop": (rules.RMSprop, True),
}
# Keras's names for a normalisation layer's shift and scale.
_NORM_BIAS, _NORM_SCALE = "beta", "gamma"


def build_optimizer(
    config: OptimizerConfig, network: keras.Model, backbone: keras.Model | None = None
) -> keras.optimizers.Optimizer:
    """An unbuilt optimizer. Assign its `learning_rate` before each update.

    `backbone` holds the variables that `backbone_rate` applies to.
    """
    if config.norm_bias_rate != 1 and all(v.name != _NORM_BIAS for v in network.trainable_variables):
        log.warning("--norm_bias_rate does nothing: no normalisation bias of this network is trained.")
    rule, l2 = _OPTIMIZERS[config.optimizer]
    return rule(config, _treatments(config, backbone), l2=l2)


def _treatments(
    config: OptimizerConfig, backbone: keras.Model | None
) -> Callable[[keras.Variable], rules.VariableRates]:
    in_backbone = {id(variable) for variable in backbone.variables} if backbone is not None else set()

    def treatment(variable: keras.Variable) -> rules.VariableRates:
        rate = config.backbone_rate if id(variable) in in_backbone else 1.0
        boost = config.norm_bias_rate if variable.name == _NORM_BIAS else 1.0
        is_kernel = len(variable.shape) > 1 and variable.name not in ("bias", _NORM_BIAS, _NORM_SCALE)
        regularised = is_kernel or config.weight_decay_on == "all"
        # Dividing by the boost lets those biases learn faster without also shrinking faster.
        return rules.VariableRates(
            rate * boost, config.weight_decay / boost if regularised else 0.0, regularised
        )

    return treatment
