"""Keras optimizers with a learning rate and a weight decay for each variable.

Keras's own have neither, and spend ten or more ops on a variable where TensorFlow has one fused kernel.
SGD, Adam and RMSprop give Keras's numbers; Lamb and RectifiedAdam give those of TensorFlow Addons.

An optimizer is a subclass of `UpdateRule` here, and a row in `config.optimization.OPTIMIZERS`.
"""

import abc
import logging
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import tensorflow as tf

from kerastrain.config.optimization import OPTIMIZERS, OptimizerConfig
from kerastrain.models.network import Network
from kerastrain.training.private import index_of

log = logging.getLogger(__name__)

_RMSPROP_DECAY = 0.9
# On a CPU the fused Adam kernel always wakes the thread pool, which costs more than a small update does.
_LEAST_FUSED_SIZE = 2**16
_RECTIFY_FROM = 5.0  # RectifiedAdam trusts the variance once it rests on this many samples
# Keras's name for a normalisation layer's shift.
_NORM_BIAS = "beta"


@dataclass(frozen=True)
class VariableRates:
    rate: float  # multiplies the learning rate
    decay: float
    regularised: bool  # false for biases and norms, which Lamb also leaves out of its trust ratio


def build_optimizer(
    config: OptimizerConfig,
    network: keras.Model,
    backbone: keras.Model | None = None,
    depths: Iterable[tuple[keras.Variable, int]] = (),
) -> keras.optimizers.Optimizer:
    """Returns an unbuilt optimizer. Assign its `learning_rate` before each update.

    Args:
        backbone: Holds the variables that `backbone_rate` applies to.
        depths: How many blocks below the head each variable lies, for `layer_decay`. Others count as 0.
    """
    if config.norm_bias_rate != 1 and all(v.name != _NORM_BIAS for v in network.trainable_variables):
        log.warning("--norm_bias_rate does nothing: no normalisation bias of this network is trained.")
    in_backbone = {id(variable) for variable in backbone.variables} if backbone is not None else set()
    depth_of = {id(variable): depth for variable, depth in depths}
    if config.layer_decay != 1 and not any(depth_of.get(id(v)) for v in network.trainable_variables):
        log.warning("--layer_decay does nothing: no block below this network's head is trained.")

    def rates_of(variable: keras.Variable) -> VariableRates:
        rate = config.backbone_rate if id(variable) in in_backbone else 1.0
        rate *= config.layer_decay ** depth_of.get(id(variable), 0)
        boost = config.norm_bias_rate if variable.name == _NORM_BIAS else 1.0
        regularised = Network.decays(variable) or config.weight_decay_on == "all"
        # Dividing by the boost lets those biases learn faster without also shrinking faster.
        return VariableRates(rate * boost, config.weight_decay / boost if regularised else 0.0, regularised)

    kind = OPTIMIZERS[config.optimizer]
    return globals()[kind.rule](config, rates_of, l2=not kind.decoupled)


@dataclass(frozen=True)
class Update:
    """What an update rule needs to move one variable on one device."""

    variable: tf.Variable
    gradient: tf.Tensor
    slots: Sequence[tf.Variable]
    rate: tf.Tensor
    rates: VariableRates


@dataclass(frozen=True)
class _Parameter:
    rates: VariableRates
    slots: Sequence[keras.Variable]


@dataclass
class _State:
    """Hides lists and dicts from Keras, which would try to save them if they were set on the optimizer."""

    parameters: list[_Parameter] = field(default_factory=list)
    scalars: dict[Hashable, Any] = field(default_factory=dict)


class UpdateRule(keras.optimizers.Optimizer, abc.ABC):
    """Applies each variable's own rate and weight decay; a subclass says how the variable moves."""

    decays_itself = False

    def __init__(
        self, config: OptimizerConfig, rates_of: Callable[[keras.Variable], VariableRates], *, l2: bool
    ) -> None:
        super().__init__(learning_rate=1e-3, name="optimizer")
        self.config = config
        self._rates_of = rates_of
        self._l2 = l2
        self._state = _State()

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        for variable in variables:
            slots = [self.add_variable_from_reference(variable, name) for name in self.slot_names()]
            self._state.parameters.append(_Parameter(self._rates_of(variable), slots))

    def apply(self, grads: Sequence[tf.Tensor], trainable_variables: Any = None) -> None:
        try:
            super().apply(grads, trainable_variables)
        finally:
            self._state.scalars.clear()

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: Any) -> None:
        parameter = self._state.parameters[index_of(variable, self)]
        rates, dtype = parameter.rates, variable.dtype

        def once(key: Hashable, compute: Callable[[], Any]) -> Any:
            """Scalars are shared by the variables of a device, not computed again for each."""
            scalars, key = self._state.scalars, (variable.device, dtype, key)
            if key not in scalars:
                scalars[key] = compute()
            return scalars[key]

        rate = once(rates.rate, lambda: tf.cast(learning_rate, dtype) * rates.rate)
        shared = once("shared", lambda: self.coefficients(tf.cast(self.iterations + 1, dtype)))
        gradient = tf.cast(tf.convert_to_tensor(gradient), dtype)
        if rates.decay and self._l2:
            gradient += variable * rates.decay
        elif rates.decay and not self.decays_itself:
            variable.assign_sub(variable * once(rates, lambda: rate * rates.decay))
        self.move(Update(variable, gradient, [s.value for s in parameter.slots], rate, rates), **shared)

    @abc.abstractmethod
    def slot_names(self) -> tuple[str, ...]:
        """Names the state that is kept beside each variable. It starts at zero."""

    @abc.abstractmethod
    def coefficients(self, count: tf.Tensor) -> dict[str, tf.Tensor]:
        """Returns the keyword arguments of `move` for update number `count`, from 1, in `count`'s type."""

    @abc.abstractmethod
    def move(self, update: Update, **coefficients: tf.Tensor) -> None:
        """Changes the variable and its slots."""


class SGD(UpdateRule):
    def slot_names(self) -> tuple[str, ...]:
        return ("momentum",) if self.config.momentum else ()

    def coefficients(self, count: tf.Tensor) -> dict[str, tf.Tensor]:
        return _constants(count.dtype, momentum=self.config.momentum)

    def move(self, update: Update, **coefficients: tf.Tensor) -> None:
        if not update.slots:
            _descend(update.variable, update.rate, update.gradient)
            return
        tf.raw_ops.ResourceApplyKerasMomentum(
            var=update.variable.handle,
            accum=update.slots[0].handle,
            lr=update.rate,
            grad=update.gradient,
            use_nesterov=self.config.nesterov,
            **coefficients,
        )


class RMSprop(UpdateRule):
    def slot_names(self) -> tuple[str, ...]:
        return "velocity", "momentum"

    def coefficients(self, count: tf.Tensor) -> dict[str, tf.Tensor]:
        config = self.config
        return _constants(count.dtype, rho=_RMSPROP_DECAY, momentum=config.momentum, epsilon=config.epsilon)

    def move(self, update: Update, **coefficients: tf.Tensor) -> None:
        velocity, momentum = update.slots
        tf.raw_ops.ResourceApplyRMSProp(
            var=update.variable.handle,
            ms=velocity.handle,
            mom=momentum.handle,
            lr=update.rate,
            grad=update.gradient,
            **coefficients,
        )


class _MomentRule(UpdateRule):
    """Keeps running means of the gradient and of its square."""

    def slot_names(self) -> tuple[str, ...]:
        return "momentum", "velocity"

    def coefficients(self, count: tf.Tensor) -> dict[str, tf.Tensor]:
        beta1, beta2 = self.config.betas
        values = _constants(count.dtype, beta1=beta1, beta2=beta2, epsilon=self.config.epsilon)
        values |= _constants(count.dtype, mean_gain=1 - beta1, square_gain=1 - beta2)
        values |= {"beta1_power": values["beta1"] ** count, "beta2_power": values["beta2"] ** count}
        return values | {
            "mean_debias": 1 / (1 - values["beta1_power"]),
            "root_debias": tf.math.rsqrt(1 - values["beta2_power"]),
        }

    def advance(self, update: Update, coefficients: dict[str, tf.Tensor]) -> None:
        mean, square = update.slots
        _descend(mean, coefficients["mean_gain"], mean - update.gradient)
        _descend(square, coefficients["square_gain"], square - tf.square(update.gradient))

    def moments(self, update: Update, coefficients: dict[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        """Advances both means. Returns the gradient's unbiased mean, and its root mean square."""
        self.advance(update, coefficients)
        mean, square = update.slots
        root = tf.sqrt(square) * coefficients["root_debias"] + coefficients["epsilon"]
        return mean * coefficients["mean_debias"], root


class Adam(_MomentRule):
    def move(self, update: Update, **coefficients: tf.Tensor) -> None:
        variable, (mean, square) = update.variable, update.slots
        if "CPU" in variable.device and variable.shape.num_elements() < _LEAST_FUSED_SIZE:
            self.advance(update, coefficients)
            rate = update.rate * coefficients["mean_debias"] / coefficients["root_debias"]
            _descend(variable, rate, mean / (tf.sqrt(square) + coefficients["epsilon"]))
            return
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=mean.handle,
            v=square.handle,
            lr=update.rate,
            grad=update.gradient,
            **{key: coefficients[key] for key in ("beta1", "beta2", "beta1_power", "beta2_power", "epsilon")},
        )


class Lamb(_MomentRule):
    # As in the paper and Addons, the trust ratio scales the decay too. Keras applies it outside.
    decays_itself = True

    def move(self, update: Update, **coefficients: tf.Tensor) -> None:
        mean, root = self.moments(update, coefficients)
        direction, rate = mean / root, update.rate
        if update.rates.decay:
            direction += update.variable * update.rates.decay
        if update.rates.regularised:
            size, length = tf.nn.l2_loss(update.variable), tf.nn.l2_loss(direction)
            rate *= tf.where((size > 0) & (length > 0), tf.sqrt(size / length), tf.ones_like(size))
        _descend(update.variable, rate, direction)


class RectifiedAdam(_MomentRule):
    def coefficients(self, count: tf.Tensor) -> dict[str, tf.Tensor]:
        beta2 = tf.constant(self.config.betas[1], count.dtype)
        limit = 2 / (1 - beta2) - 1
        samples = limit - 2 * count * beta2**count / (1 - beta2**count)
        rectifier = tf.sqrt((samples - 4) / (limit - 4) * (samples - 2) / (limit - 2) * limit / samples)
        return {**super().coefficients(count), "trusted": samples >= _RECTIFY_FROM, "rectifier": rectifier}

    def move(self, update: Update, **coefficients: tf.Tensor) -> None:
        mean, root = self.moments(update, coefficients)
        direction = tf.where(coefficients["trusted"], coefficients["rectifier"] * mean / root, mean)
        _descend(update.variable, update.rate, direction)


def _constants(dtype: tf.DType, **values: float) -> dict[str, tf.Tensor]:
    return {name: tf.constant(value, dtype) for name, value in values.items()}


def _descend(variable: tf.Variable, rate: tf.Tensor, direction: tf.Tensor) -> None:
    """Does `variable -= rate * direction` in one pass."""
    tf.raw_ops.ResourceApplyGradientDescent(var=variable.handle, alpha=rate, delta=direction)
