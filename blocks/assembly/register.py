"""Refuses, while building, a third-party crop that would show different regions of one picture's two scales."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from blocks.core.draws import Draws
from blocks.core.types import run_in_turn
from blocks.dataset import Dataset
from blocks.fields.base import RowError
from blocks.rendering.painting import Backend
from blocks.rendering.route import Step
from blocks.rendering.scene import same_shape

# Where learning a row's size means loading it, only this many are looked at.
_MOST_LOADED = 32


def require_register(train: Dataset) -> None:
    """Loads one row whose images differ in size, if a function gets them so.

    Only all rows together tell whether two inputs are one picture: unrelated photos may share a shape by chance.
    """
    columns: Any = train.table.columns
    for scene in train.staging.scenes:
        if scene.leader is None or not any(isinstance(stage, Step) for stage in scene.route.early):
            continue
        pair = columns[scene.leader.block], columns[scene.views[0].block]
        rows = train.table.rows_of(train.samples)
        if any(column.sizes is None for column in pair):
            rows = rows[:: -(-len(rows) // _MOST_LOADED) or 1]
        # Whoever loads a bad row reports it, or skips it.
        with suppress(RowError), torch.device("cpu"):
            first, second = (column.open(rows, run_in_turn).sizes for column in pair)
            row = rows[(first != second).any(axis=1)][:1]
            if len(row) and (scene.is_target or same_shape(first, second).all()):
                draws = Draws.for_rows(0, 0, np.zeros(1, int))
                replace(scene, is_target=True).stage(columns, row, draws, Backend(), run_in_turn)
