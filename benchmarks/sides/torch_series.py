"""PyTorch's `DataLoader` over a `Dataset` that slices its windows from one normalised tensor."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset

from benchmarks.sides.with_torch import shuffled


class Windows(Dataset[Any]):
    def __init__(self, frame: Any, lookback: int, horizon: int) -> None:
        frame = frame[frame.day < frame.day.quantile(0.8)].sort_values(["shop", "day"])
        values = torch.tensor(frame[["sold", "price"]].to_numpy("float32")).contiguous()
        self._past, self._future = (values - values.mean(0)) / values.std(0), values[:, :1].contiguous()
        self._lookback, self._length = lookback, lookback + horizon
        shops = frame.shop.to_numpy()
        self._starts = (shops[: 1 - self._length] == shops[self._length - 1 :]).nonzero()[0].tolist()

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        start = self._starts[index]
        middle = start + self._lookback
        return self._past[start:middle], self._future[middle : start + self._length]


def windows(frame: Any, lookback: int, horizon: int, bs: int, workers: int) -> Any:
    return shuffled(Windows(frame, lookback, horizon), bs, workers)
