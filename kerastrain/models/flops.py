"""Counts the arithmetic of a forward pass."""

import math

import keras
import tensorflow as tf


def forward_flops(network: keras.Model) -> int:
    """Counts twice the multiply-adds of the convolutions and matrix products, for one image."""
    image = tf.TensorSpec((1, *network.input_shape[1:]))
    forward = tf.function(lambda images: network(images, training=False), autograph=False)
    was_eager = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)  # inlines nested functions, so that their ops are counted
    try:
        graph = forward.get_concrete_function(image).graph
    finally:
        tf.config.run_functions_eagerly(was_eager)
    return 2 * sum(_multiply_adds(op) for op in graph.get_operations())


def _multiply_adds(op: tf.Operation) -> int:
    if op.type in ("Conv2D", "Conv3D"):
        terms = op.inputs[1].shape[:-1].num_elements()
    elif op.type == "DepthwiseConv2dNative":
        terms = op.inputs[1].shape[:2].num_elements()
    elif op.type == "MatMul":
        terms = op.inputs[0].shape[-2 if op.get_attr("transpose_a") else -1]
    elif op.type.startswith("BatchMatMul"):
        terms = op.inputs[0].shape[-2 if op.get_attr("adj_x") else -1]
    elif op.type == "Einsum" and len(op.inputs) == 2:
        terms = _einsum_terms(op)
    else:
        return 0
    return (terms or 0) * (op.outputs[0].shape.num_elements() or 0)


def _einsum_terms(op: tf.Operation) -> int:
    operands, result = op.get_attr("equation").decode().split("->")
    before, _, after = operands.split(",")[0].partition("...")
    shape = op.inputs[0].shape.as_list()
    sizes = dict(zip(before + after, shape[: len(before)] + shape[len(shape) - len(after) :], strict=True))
    return math.prod(size or 0 for axis, size in sizes.items() if axis not in result)
