"""What a run was asked to do."""

from dataclasses import dataclass
from pathlib import Path


class Unavailable(Exception):
    """A job or a side cannot run on this machine, for the reason given."""


@dataclass(frozen=True)
class Settings:
    scratch: Path
    cores: int
    data: Path | None = None
    photos: Path | None = None
    large: Path | None = None
    baseline: Path | None = None
    """Another checkout of this project, which runs beside this one."""
    sides: tuple[str, ...] = ()
    rounds: int = 11
    seconds: float = 1.0
    scale: float = 1.0
    device: str = "cuda"
    """Where the GPU job puts its batches. Every other job uses the CPU."""

    def data_set(self, name: str) -> Path | None:
        return self.data / name if self.data and (self.data / name).is_dir() else None

    def wants(self, side: str) -> bool:
        return not self.sides or side in self.sides

    @property
    def builds(self) -> int:
        """How often a job that times one long build repeats it."""
        return min(self.rounds, 3)

    def scaled(self, count: int, unit: int = 1) -> int:
        """`count` times the scale, in whole units."""
        return max(1, round(count * self.scale / unit)) * unit
