"""Trains a small network to tell spoken digits apart, and scores it on a speaker that it has never heard.

The folder holds files named `digit_speaker_take.wav`, as the Free Spoken Digit Dataset does (Zohar Jackson and
contributors, CC BY-SA 4.0, github.com/Jakobovski/free-spoken-digit-dataset).
"""

import argparse
import sys
from pathlib import Path

import torch
from torch import Tensor, nn

from blocks import (
    AddNoise,
    AudioDataLoaders,
    BlocksError,
    DataLoaders,
    FuncSplitter,
    Gain,
    MelSpectrogram,
    SpecAugment,
    get_audio_files,
)

BANDS, WIDTH = 32, 64
RANGE_DB = 50


def digit(file: Path) -> str:
    return file.name.split("_")[0]


def speaker(file: Path) -> str:
    return file.name.split("_")[1]


def levelled(decibels: Tensor) -> Tensor:
    """Speakers and microphones differ in how loud each band is, which says nothing of the digit."""
    heard = (decibels - decibels.amax(dim=(1, 2), keepdim=True) + RANGE_DB).clamp(min=0) / 10
    weights = heard.amax(dim=1, keepdim=True)
    means = (heard * weights).sum(dim=2, keepdim=True) / weights.sum(dim=2, keepdim=True)
    return (heard - means) * weights.clamp(max=1)


def loaders(folder: Path, unheard: str | None) -> DataLoaders:
    files = get_audio_files(folder)
    unheard = unheard or max(map(speaker, files), default="")
    return AudioDataLoaders.from_path_func(
        folder,
        files,
        digit,
        splitter=FuncSplitter(lambda file: speaker(file) == unheard),
        rate=8000,
        duration=1,
        batch_tfms=[Gain(), AddNoise(20, 50), MelSpectrogram(BANDS, hop_length=160), levelled, SpecAugment()],
        bs=20,
        seed=0,
    )


def small_network(classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for before, dilation in ((BANDS, 1), (WIDTH, 2), (WIDTH, 4)):
        layers += [
            nn.Conv1d(before, WIDTH, 3, padding="same", dilation=dilation),
            nn.BatchNorm1d(WIDTH),
            nn.ReLU(),
        ]
    return nn.Sequential(
        *layers, nn.AdaptiveMaxPool1d(1), nn.Flatten(), nn.Dropout(0.3), nn.Linear(WIDTH, classes)
    )


def learn(dls: DataLoaders, epochs: int) -> float:
    """The share of the validation speaker's digits that the trained network gets right."""
    torch.manual_seed(0)
    model = small_network(dls.c).to(dls.device)
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=epochs * len(dls.train))
    for _ in range(epochs):
        for spectrograms, digits in dls.train:
            loss = nn.functional.cross_entropy(model(spectrograms), digits, label_smoothing=0.1)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
    model.eval()
    with torch.no_grad():
        right = sum(
            int((model(spectrograms).argmax(dim=1) == digits).sum()) for spectrograms, digits in dls.valid
        )
    return right / len(dls.valid_ds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--speaker", help="the one to validate on (default: the last by name)")
    parser.add_argument("--epochs", type=int, default=40)
    arguments = parser.parse_args()
    try:
        dls = loaders(arguments.folder.expanduser(), arguments.speaker)
    except BlocksError as error:
        sys.exit(f"{type(error).__name__}: {error}")
    print(
        f"{len(dls.train_ds)} sounds to train on, and {len(dls.valid_ds)} of {speaker(dls.valid.items[0])} to validate"
    )
    print(f"validation accuracy: {learn(dls, arguments.epochs):.1%}")


if __name__ == "__main__":
    main()
