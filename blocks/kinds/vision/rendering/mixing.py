"""Mixes the samples of a finished training batch with each other."""

from collections.abc import Sequence

import torch

from blocks.api.encoder import Encoder
from blocks.core.draws import Draws
from blocks.core.spec import CATEGORY
from blocks.core.types import Member
from blocks.kinds.vision.rendering.staging import Mixing


def mix_members(members: list[Member], mixing: Mixing, encoders: Sequence[Encoder], draws: Draws) -> None:
    """Replace the inputs and targets among `members`. A class becomes a row of weights first."""
    for part in mixing.targets:
        if part.spec.kind == CATEGORY:
            labels = members[part.slot]
            classes = torch.arange(encoders[part.block].outputs or 0, device=labels.device)
            members[part.slot] = (labels[:, None] == classes).float()
    for purpose, mix in enumerate(mixing.mixes):
        images = [members[part.slot] for part in mixing.inputs]
        targets = [members[part.slot] for part in mixing.targets]
        mixed = mix._mix(images, targets, draws.fork(purpose))
        for part, member in zip((*mixing.inputs, *mixing.targets), mixed, strict=True):
            members[part.slot] = member
