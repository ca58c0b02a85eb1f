"""Prints what two mirrored replicas hold. A script, since the CPU can be split only before the first op."""

import json

import numpy as np

import kerastrain


def main():
    kerastrain.load_tensorflow()
    import keras
    import tensorflow as tf

    from kerastrain.config.model import ModelConfig
    from kerastrain.config.training import DeviceConfig
    from kerastrain.models.build import build_network
    from kerastrain.training.strategy import open_cluster

    mirrored = open_cluster(DeviceConfig(cpu_replicas=2)).strategy
    images = np.random.default_rng(0).normal(size=(8, 9, 9, 1)).astype(np.float32)
    images[4:] += 1
    labels = np.arange(8, dtype=np.int32) % 2
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    def build(strategy, policy="float32", **options):
        with strategy.scope():
            network = build_network(
                ModelConfig(model="fastnet", widths=(4,), **options), (9, 9, 1), 2, policy
            )
            network.fit_whitening(images)
            return kerastrain.TrainStep(
                network.model, loss, keras.optimizers.SGD(0.1, 0.9), initial_loss_scale=128
            )

    def train(step, inputs):
        kerastrain.run_loop(step, tf.data.Dataset.from_tensors((inputs, labels)), steps=1)
        return step

    def copies(variables):
        local = [mirrored.experimental_local_results(variable.value) for variable in variables]
        return np.array([np.concatenate([np.ravel(v) for v in copy]) for copy in zip(*local, strict=True)])

    step = build(mirrored, "mixed_float16", dropout=0.5)
    state = [*step.network.weights, *step.inner_optimizer.variables]
    first = copies(state)
    train(step, images * np.float32([1] * 4 + [1e6] * 4)[:, None, None, None])
    seen = {"moved_by_overflow": np.abs(copies(state) - first).max()}
    seen["scales"] = copies([step.optimizer.dynamic_scale]).ravel()
    train(step, images)
    seen["moved_by_step"] = np.abs(copies(state) - first).max()
    seen["gap_between_replicas"] = np.ptp(copies(state), axis=0).max()
    seen["seeds"] = copies([v for v in step.network.variables if v.name == "seed_generator_state"])

    alone = copies(train(build(tf.distribute.get_strategy()), images).network.weights)
    for name, synchronized in (("synchronized", True), ("plain", False)):
        network = train(build(mirrored, synchronized_batch_norm=synchronized), images).network
        seen[f"{name}_against_one_replica"] = np.abs(copies(network.weights) - alone).max()

    # As a second `train` in this process would, with gradients of other shapes.
    with open_cluster(DeviceConfig(cpu_replicas=2)).strategy.scope():
        layers = [keras.Input((9, 9, 1)), keras.layers.Flatten(), keras.layers.Dense(2)]
        step = kerastrain.TrainStep(keras.Sequential(layers), loss, "sgd")
    first = copies(step.network.weights)
    seen["moved_in_second_cluster"] = np.abs(copies(train(step, images).network.weights) - first).max()
    print(json.dumps({name: value.tolist() for name, value in seen.items()}))


if __name__ == "__main__":
    main()
