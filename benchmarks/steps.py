"""Training steps for a loader to run beside."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.samples import CLASSES

Step = Callable[[Any], None]


def python_bound(device: str) -> Step:
    """Many tiny operations on one core, like the host's share of a GPU step. Threads hurt this most."""
    layers = [layer for _ in range(20) for layer in (nn.Linear(CLASSES, CLASSES), nn.ReLU())]
    update = _updater(nn.Sequential(*layers).to(device))
    features, labels = torch.ones(4, CLASSES, device=device), torch.arange(4, device=device)

    def step(batch: Any) -> None:
        for _ in range(50):
            update(features, labels)

    return step


def resnet50(device: str) -> Step:
    """Forward, backward and update, in channels-last layout and, on CUDA, in mixed precision."""
    from torchvision import models

    model = models.resnet50(num_classes=CLASSES).to(device, memory_format=torch.channels_last)
    update = _updater(model, mixed=device.startswith("cuda"))

    def step(batch: Any) -> None:
        # fastai's subclasses would slow every layer, which is not its loader's doing.
        images, labels = (part.as_subclass(Tensor) for part in batch)
        update(images.contiguous(memory_format=torch.channels_last), labels)

    return step


def _updater(model: nn.Module, mixed: bool = False) -> Callable[[Tensor, Tensor], None]:
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)

    def update(inputs: Tensor, labels: Tensor) -> None:
        with torch.autocast(inputs.device.type, enabled=mixed):
            loss = nn.functional.cross_entropy(model(inputs), labels)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()

    return update


STEPS = {"python": python_bound, "resnet50": resnet50}
