"""Builds loaders from a folder of images, trains a small network on them and saves a picture of a batch.

With no folder it uses the 1797 handwritten digits that scikit-learn ships (E. Alpaydin and C. Kaynak,
"Optical Recognition of Handwritten Digits", UCI Machine Learning Repository), written out as image files.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import torch
from PIL import Image
from torch import nn

from blocks import BlocksError, DataLoaders, ImageDataLoaders, Normalize, aug_transforms

WIDTHS = (16, 32, 64)


def write_digits(folder: Path) -> None:
    from sklearn.datasets import load_digits

    digits = load_digits()
    for number, (pixels, label) in enumerate(zip(digits.images, digits.target, strict=True)):
        (folder / str(label)).mkdir(exist_ok=True)
        levels = (pixels / digits.images.max() * 255).astype("uint8")
        Image.fromarray(levels).save(folder / str(label) / f"{number}.png")


def small_network(classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in zip((3, *WIDTHS), WIDTHS, strict=False):
        layers += [nn.Conv2d(before, after, 3, stride=2, padding=1), nn.BatchNorm2d(after), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(4 * WIDTHS[-1], classes))


def train(dls: DataLoaders, epochs: int) -> nn.Module:
    model = small_network(dls.c).to(dls.device)
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=epochs * len(dls.train))
    for epoch in range(1, epochs + 1):
        started, losses = time.perf_counter(), []
        for images, labels in dls.train:
            loss = nn.functional.cross_entropy(model(images), labels)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            losses.append(loss.item())
        print(
            f"epoch {epoch:2}: loss {sum(losses) / len(losses):.3f} in {time.perf_counter() - started:.1f} s"
        )
    return model


@torch.no_grad()
def accuracy(model: nn.Module, dls: DataLoaders) -> float:
    model.eval()
    right = sum(int((model(images).argmax(dim=1) == labels).sum()) for images, labels in dls.valid)
    return right / len(dls.valid_ds)


def run(folder: Path, size: int, flips: bool, picture: Path) -> None:
    torch.manual_seed(0)
    transforms = [*aug_transforms(do_flip=flips), Normalize()]
    dls = ImageDataLoaders.from_folder(folder, size=size, batch_tfms=transforms, bs=16, seed=0)
    print(
        f"{len(dls.train_ds)} training and {len(dls.valid_ds)} validation images of {dls.vocab} on {dls.device}"
    )
    picture.parent.mkdir(parents=True, exist_ok=True)
    dls.show_batch(show=False).savefig(picture)
    model = train(dls, epochs=10)
    if len(dls.valid_ds):
        print(f"validation accuracy: {accuracy(model, dls):.1%}")
    print(f"a training batch is drawn in {picture}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", nargs="?", type=Path, help="a folder for each class, perhaps under train/ and valid/"
    )
    parser.add_argument("--picture", type=Path, default=Path("out/batch.png"), help="where to draw a batch")
    arguments = parser.parse_args()
    try:
        if arguments.folder is not None:
            run(arguments.folder.expanduser(), 96, True, arguments.picture)
            return
        with tempfile.TemporaryDirectory() as folder:
            write_digits(Path(folder))
            run(Path(folder), 32, False, arguments.picture)
    except BlocksError as error:
        sys.exit(f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    main()
