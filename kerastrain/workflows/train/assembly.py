"""Builds the network and the training step that a plan describes."""

import math

import tensorflow as tf

from kerastrain.config.pipeline import InputConfig
from kerastrain.models.build import build_network
from kerastrain.models.folding import fold_for_training
from kerastrain.models.network import Network
from kerastrain.pipeline.preprocess import normalise
from kerastrain.pipeline.training import augmented_samples
from kerastrain.runs.checkpoints import Checkpoint
from kerastrain.runs.objects import Builder, builder_for, first_builder
from kerastrain.selection.features import load_weights
from kerastrain.training import state
from kerastrain.training.averaging import build_averagers
from kerastrain.training.optimizers import build_optimizer
from kerastrain.training.schedules import build_schedule
from kerastrain.training.step import TrainStep
from kerastrain.training.strategy import Cluster
from kerastrain.training.user_objectives import for_logits, metrics_for_logits
from kerastrain.training.watching import watched
from kerastrain.workflows.train.plan import Plan

_WHITENING_PIXELS = 1_000_000


def assemble(plan: Plan, cluster: Cluster, checkpoint: Checkpoint | None) -> tuple[Network, TrainStep]:
    """The whole network, and the step that trains it or, with a frozen backbone, its head."""
    weights_only = checkpoint is not None and state.holds_only_weights(checkpoint.arrays)
    with cluster.strategy.scope():
        network = _build(plan, plan.config.step.policy, fresh=checkpoint is None, keeps_copy=cluster.is_chief)
    if checkpoint is not None and weights_only:  # before the step is built, since averages copy them
        state.restore_for_inference(network.model, checkpoint.arrays)
    if checkpoint is None and (plan.config.model.pretrained or network.needs_whitening):
        if cluster.is_chief:
            _set_first_weights(network, plan)
        if cluster.workers > 1:
            own = Checkpoint(state.live_weights(network.model), {}).to_bytes()
            shared = cluster.pass_on(own if cluster.is_chief else b"")
            state.restore_for_inference(network.model, Checkpoint.from_bytes(shared).arrays)
    with cluster.strategy.scope():
        model = _build_step(network, plan)
    if checkpoint is not None and not weights_only:
        state.restore(network.model, model, checkpoint.arrays)
    return network, model


def first_network(plan: Plan, policy: str) -> Network:
    """The network with the weights that a new run starts from."""
    network = _build(plan, policy, fresh=True, keeps_copy=True)
    _set_first_weights(network, plan)
    return network


def _build(plan: Plan, policy: str, *, fresh: bool, keeps_copy: bool) -> Network:
    config, given = plan.config, plan.objects.model
    builder: Builder | None
    if fresh and given is not None:
        builder = first_builder(given, plan.folder.network if keeps_copy else None)
    else:
        builder = builder_for(plan.folder, config.model.model, given)
    shape = config.input.preprocessing.shape
    return build_network(config.model, shape, len(plan.task.classes), policy, config.seed, builder=builder)


def _set_first_weights(network: Network, plan: Plan) -> None:
    source, settings = plan.config.model.pretrained, plan.config.input.preprocessing
    if source:
        load_weights(network, source, plan.data.manifest.classes)
    if network.needs_whitening:
        count = max(16, _WHITENING_PIXELS // math.prod(settings.size))
        plain = InputConfig(preprocessing=settings)
        with tf.device("CPU"):  # NumPy fits it, so the images need not visit a GPU.
            images = normalise(augmented_samples(plan.data, plain, count, plan.config.seed)[0], settings)
        network.fit_whitening(images.numpy())


def _build_step(network: Network, plan: Plan) -> TrainStep:
    config, step, debug = plan.config, plan.config.step, plan.config.debug
    trained, backbone, depths = network.model, None, []
    if config.model.freeze == "backbone":
        trained = network.head
    elif config.optimizer.backbone_rate != 1 or config.optimizer.layer_decay != 1:
        backbone = network.backbone
        depths = [(variable, network.depth(variable)) for variable in trained.trainable_variables]
    objects, task = plan.objects, plan.task
    if objects.optimizer is None:
        optimizer = build_optimizer(config.optimizer, trained, backbone, depths)
        schedule = build_schedule(config.schedule, plan.total_steps, plan.steps_per_epoch)
    else:  # A copy has no state yet, and keeps the object's own rate or schedule.
        optimizer, schedule = type(objects.optimizer).from_config(objects.optimizer.get_config()), None
    if step.clip_norm or step.clip_value:
        optimizer.global_clipnorm, optimizer.clipvalue = step.clip_norm, step.clip_value
    if objects.loss is None:
        loss = task.objective.loss(config.loss, plan.data.manifest.splits["train"].class_counts)
    else:
        loss = for_logits(objects.loss, task)
    # A watched twin may list the variables in another order, and checkpoints go by position.
    optimizer.build(trained.trainable_variables)
    debugging = debug.eager or debug.check_numerics or debug.print_tensors
    if config.model.freeze_batch_norm and not debugging:
        trained = fold_for_training(trained)
    return TrainStep(
        watched(trained, debug),
        loss,
        optimizer,
        metrics=metrics_for_logits(objects.metrics or (), task),
        tally=task.objective.tally(task.objective.best_metric(config.checkpoints.best_metric)),
        schedule=schedule,
        averagers=build_averagers(config.averaging, trained, plan.total_steps, plan.steps_per_epoch),
        loss_scale=(step.fixed_loss_scale or "dynamic") if step.policy == "mixed_float16" else None,
        initial_loss_scale=step.initial_loss_scale,
        loss_scale_growth_steps=step.loss_scale_growth_steps,
        sens=step.sens,
        micro_batches=config.length.accumulation_steps,
        seed=config.seed,
        xla=False if debugging else "auto" if step.xla == "auto" else step.xla == "true",
    )
