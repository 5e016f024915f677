"""What a job found, and how that stands to its targets."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Check:
    what: str
    ratio: float
    target: float
    at_most: bool = False

    @property
    def met(self) -> bool:
        return self.ratio <= self.target if self.at_most else self.ratio >= self.target


@dataclass
class Result:
    job: str
    title: str
    rows: list[dict[str, str | float]] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    rounds: dict[str, list[float]] = field(default_factory=dict)
    """Each side's samples a second, round by round."""
    unit: str = ""
    """What `rounds` counts, if the job belongs in the chart."""
    failed: bool = False
