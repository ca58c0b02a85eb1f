"""PyTorch, channels last, with timm's models and loader. Runs in its own environment."""

import itertools
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import timm
import timm.data
import torch
from torch import nn

from benchmarks.timing import Figures, Laps, cores, throughput

torch.set_num_threads(cores())
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def photo_input(data: str, batch: int, seconds: float) -> Figures:
    return throughput(_photo_batches(data, 224, batch), lambda _: batch, seconds)


def lenet5_epoch(data: str) -> Figures:
    arrays = np.load(data)
    images, labels = torch.from_numpy(arrays["images"])[:, None], torch.from_numpy(arrays["labels"])
    stack: list[Any] = []
    for inputs, outputs in ((1, 6), (6, 16)):
        stack += [nn.Conv2d(inputs, outputs, 5, bias=False), nn.ReLU(), nn.MaxPool2d(2)]
    stack += [nn.Flatten(), nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)]
    trainer, laps = _Trainer(nn.Sequential(*stack)), Laps(warm_up=1)
    for _ in range(2):
        # Indexing a tensor is the fastest way that PyTorch users know; a DataLoader is slower.
        for indices in torch.randperm(len(labels)).split(32):
            resized = nn.functional.interpolate(images[indices].float(), size=32, mode="bilinear")
            trainer.step((resized / 255 - 0.1307) / 0.3081, labels[indices])
        with tempfile.TemporaryFile() as file:
            torch.save([trainer.network.state_dict(), trainer.optimizer.state_dict()], file)
        laps.lap()
    return laps.figures()


def resnet_step(data: str, model: str, size: int, batch: int, steps: int, bfloat16: bool) -> Figures:
    trainer, laps = _Trainer(timm.create_model(model, num_classes=5), bfloat16), Laps(warm_up=2)
    for images, labels in itertools.islice(_photo_batches(data, size, batch), steps + 2):
        trainer.step(images, labels)
        trainer.sums.cpu()  # waits for a GPU
        laps.lap()
    return laps.figures()


class _Trainer:
    def __init__(self, network: nn.Module, bfloat16: bool = False) -> None:
        self.bfloat16 = bfloat16
        self.network = network.to(DEVICE, memory_format=torch.channels_last)
        self.optimizer = torch.optim.SGD(network.parameters(), 0.01, momentum=0.9)
        self.sums = torch.zeros(2, device=DEVICE)

    def step(self, images: torch.Tensor, labels: torch.Tensor) -> None:
        labels = labels.to(DEVICE)
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=self.bfloat16):
            logits = self.network(images.to(DEVICE, memory_format=torch.channels_last))
            loss = nn.functional.cross_entropy(logits, labels)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.sums += torch.stack([loss.detach(), (logits.argmax(1) == labels).float().mean()])


def _photo_batches(folder: str, size: int, batch: int) -> Iterator[Any]:
    dataset = timm.data.create_dataset("", folder, is_training=True)
    dataset.reader.samples *= 50  # Long epochs, so that the workers do not keep draining.
    loader = timm.data.create_loader(
        dataset,
        (3, size, size),
        batch,
        is_training=True,
        color_jitter=None,
        interpolation="bilinear",
        num_workers=cores(),
        device=DEVICE,
    )
    return itertools.chain.from_iterable(itertools.repeat(loader))
