"""What every side of an image job is given."""

from dataclasses import dataclass, field
from pathlib import Path

SIZE = 224
PRESIZE = 460
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLASSES = 10


@dataclass(frozen=True)
class Sample:
    image: Path
    label: int = 0
    mask: Path | None = None
    boxes: list[list[float]] = field(default_factory=list)
    names: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Epoch:
    task: str
    """Which transforms and targets: "photos", "recipe", "large", "segmentation" or "detection"."""
    samples: list[Sample]
    bs: int
    workers: int
    device: str = "cpu"
