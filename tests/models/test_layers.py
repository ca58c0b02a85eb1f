"""Our layers against Keras's own, on the same weights."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from kerastrain.models import layers, precision

CASES = {
    "conv": ("Conv2D", {"filters": 5, "kernel_size": 3, "activation": "relu"}, (2, 7, 6, 3)),
    "winograd": ("Conv2D", {"filters": 256, "kernel_size": 3, "padding": "same"}, (24, 7, 4, 256)),
    "strided": ("Conv2D", {"filters": 4, "kernel_size": (3, 2), "strides": (2, 1)}, (2, 8, 5, 256)),
    "uneven": ("Conv2D", {"filters": 4, "kernel_size": 3, "strides": 2, "padding": "same"}, (3, 8, 7, 5)),
    "skipping": ("Conv2D", {"filters": 4, "kernel_size": 1, "strides": 3, "padding": "same"}, (3, 9, 7, 5)),
    "dilated": ("Conv2D", {"filters": 4, "kernel_size": 3, "dilation_rate": 2}, (2, 6, 6, 256)),
    "grouped": ("Conv2D", {"filters": 4, "kernel_size": 3, "groups": 2}, (2, 5, 5, 6)),
    "group_per_channel": ("Conv2D", {"filters": 6, "kernel_size": 3, "groups": 3}, (2, 5, 5, 3)),
    "depthwise": ("DepthwiseConv2D", {"kernel_size": 3, "depth_multiplier": 2, "strides": 2}, (2, 7, 7, 3)),
    "dense": ("Dense", {"units": 3, "activation": "tanh"}, (2, 4, 5)),
    "max_pool": ("MaxPooling2D", {"pool_size": 2, "padding": "same"}, (2, 5, 5, 3)),
    "average_pool": ("AveragePooling2D", {"pool_size": 2}, (2, 4, 4, 3)),
    "global_pool": ("GlobalAveragePooling2D", {}, (2, 4, 4, 3)),
    "gelu": ("Activation", {"activation": "gelu"}, (2, 9)),
}


def normal(shape, seed=0):
    """Values that float16 holds exactly, so that both precisions start from the same numbers."""
    return np.random.default_rng(seed).normal(size=shape).astype(np.float16).astype(np.float32)


def outputs_and_gradients(layer, x):
    x = tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = layer(x, training=True)
        loss = tf.reduce_sum(tf.cast(y, tf.float32) * normal(y.shape, 1))
    return [y, *tape.gradient(loss, [x, *layer.trainable_variables])]


def training_graph(layer, shape):
    function = tf.function(lambda x: layer(x, training=True))
    return function.get_concrete_function(tf.TensorSpec(shape)).graph


@pytest.fixture(params=["float32", "mixed_float16", "mixed_bfloat16", "mixed_bfloat16 with units"])
def policy(request, monkeypatch):
    """Takes the path for a CPU with bfloat16 units, and the one for a CPU without, whichever this one is."""
    if "units" in request.param and not precision.cpu_has_bfloat16():
        # oneDNN's bfloat16 convolution sums in float32. What TensorFlow falls back on here does not.
        def as_onednn(convolve):
            def widened(inputs, kernel, *settings, **named):
                wide = (tf.cast(values, tf.float32) for values in (inputs, kernel))
                return tf.cast(convolve(*wide, *settings, **named), inputs.dtype)

            return widened

        for name in ("conv2d", "convolution"):
            monkeypatch.setattr(tf.nn, name, as_onednn(getattr(tf.nn, name)))
    monkeypatch.setattr(precision, "cpu_has_bfloat16", lambda: "units" in request.param)
    return request.param.split()[0]


@pytest.mark.parametrize("case", CASES)
def test_outputs_and_gradients_match_keras(case, policy):
    tolerance = {"float32": 2e-5, "mixed_float16": 2e-3, "mixed_bfloat16": 3e-2}[policy]
    kind, options, shape = CASES[case]
    stock, ours = getattr(keras.layers, kind)(**options), getattr(layers, kind)(**options, dtype=policy)
    x = normal(shape)
    if policy == "mixed_bfloat16":
        x = tf.cast(tf.cast(x, tf.bfloat16), tf.float32)
    stock(x), ours(x)
    weights = [np.round(normal(w.shape, 2) * 8) / 32 for w in stock.weights]
    stock.set_weights(weights), ours.set_weights(weights)

    actual = outputs_and_gradients(ours, x)
    assert actual[0].dtype == ours.compute_dtype
    for got, expected in zip(actual, outputs_and_gradients(stock, x), strict=True):
        np.testing.assert_allclose(
            tf.cast(got, tf.float32), expected, atol=tolerance * np.abs(expected).max()
        )


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("Conv2D", {"filters": 2, "kernel_size": 1}),
        ("DepthwiseConv2D", {"kernel_size": 1}),
        ("Dense", {"units": 2}),
        ("BatchNormalization", {}),
        ("AveragePooling2D", {"pool_size": 50}),
        ("GlobalAveragePooling2D", {}),
    ],
)
def test_long_sums_are_not_taken_in_16_bits(kind, options, policy):
    """A 16-bit sum of ones stops growing at 256 or 2,048, and these have 2,500 or 20,000 terms."""
    results = []
    for layer in (getattr(keras.layers, kind)(**options), getattr(layers, kind)(**options, dtype=policy)):
        x = tf.ones((8, 50, 50, 2))
        layer.build(x.shape)
        layer.set_weights([np.ones(weight.shape) / 2 for weight in layer.weights])
        with tf.GradientTape() as tape:
            y = tf.cast(layer(x), tf.float32)
        results.append([y, *tape.gradient(y, layer.trainable_variables)])
    for expected, got in zip(*results, strict=True):
        np.testing.assert_allclose(got, expected, rtol=0.01)


def test_a_gates_gradient_is_summed_in_float32(policy):
    gate = tf.ones((1, 1, 1, 2))
    with tf.GradientTape() as tape:
        tape.watch(gate)
        y = layers.Multiply(dtype=policy)([tf.ones((1, 128, 128, 2)), gate])
    np.testing.assert_array_equal(tape.gradient(y, gate), 128 * 128 * gate)


@pytest.mark.skipif(not precision.on_cpu(), reason="a GPU uses its own kernels")
def test_small_deep_maps_train_through_matrix_products_at_any_batch_size():
    _, options, shape = CASES["winograd"]
    layer, x = layers.Conv2D(**options), normal(shape)
    direct = layer(x, training=False)
    any_batch = tf.function(lambda x: layer(x, training=True)).get_concrete_function(
        tf.TensorSpec((None, *shape[1:]))
    )
    assert "Conv2D" not in {op.type for op in any_batch.graph.get_operations()}
    assert any_batch.structured_outputs.shape[1:] == direct.shape[1:]
    np.testing.assert_allclose(any_batch(x), direct, atol=1e-4)
    assert any_batch(x[:0]).shape == (0, *direct.shape[1:])


@pytest.mark.parametrize(("side", "own_op"), [(4, False), (28, True)])
def test_small_maps_avoid_the_slow_bfloat16_kernel_gradient(side, own_op, monkeypatch):
    monkeypatch.setattr(precision, "cpu_has_bfloat16", lambda: True)
    layer, x = layers.Conv2D(2, 3, padding="same", dtype="mixed_bfloat16"), tf.ones((2, side, side, 2))
    layer.build(x.shape)
    op = tf.function(lambda: outputs_and_gradients(layer, x)[2]).get_concrete_function().outputs[0].op
    while op.type in ("Identity", "IdentityN", "Cast"):
        op = op.inputs[0].op
    assert (op.type == "Conv2DBackpropFilter") == own_op


@pytest.mark.parametrize("case", ["conv", "winograd", "strided"])
def test_a_gpu_gets_the_native_float16_convolution(case, monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["GPU:0"])
    _, options, shape = CASES[case]
    graph = training_graph(layers.Conv2D(**options, dtype="mixed_float16"), shape)
    assert [op.get_attr("T") for op in graph.get_operations() if op.type == "Conv2D"] == [tf.float16]


@pytest.mark.parametrize("case", ["grouped", "group_per_channel"])
def test_grouped_convolutions_need_no_xla(case):
    _, options, shape = CASES[case]
    assert "_XlaMustCompile" not in str(training_graph(layers.Conv2D(**options), shape).as_graph_def())


@pytest.mark.parametrize("kind", ["Conv2D", "Dense"])
def test_float16_overflows_to_inf_forwards_and_backwards(kind):
    size = (1, 1) if kind == "Conv2D" else (1,)
    layer = getattr(layers, kind)(*size, use_bias=False, kernel_initializer="ones", dtype="mixed_float16")
    assert np.isposinf(layer(tf.fill((1, 1, 1, 2), 40000.0))).all()
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.cast(layer(tf.fill((1, 1, 1, 2), 300.0)), tf.float32)) * 300
    assert np.isfinite(loss)
    assert np.isposinf(tape.gradient(loss, layer.trainable_variables)[0]).all()


def test_dropout_draws_the_masks_that_keras_draws():
    ours, stock = layers.Dropout(0.5, seed=3, name="drop"), keras.layers.Dropout(0.5, seed=3)
    x = tf.ones((4, 32))
    for _ in range(2):
        np.testing.assert_array_equal(ours(x, training=True), stock(x, training=True))
    np.testing.assert_array_equal(ours(x), x)
    assert [variable.path for variable in ours.variables] == ["drop_seed/seed_generator_state"]
