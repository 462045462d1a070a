"""Values that change with a counter."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Linear:
    """Moves from `start` to `end` over `duration` counts, and stays there."""

    start: float
    end: float
    duration: float

    def __call__(self, count: int) -> float:
        if count >= self.duration:
            return self.end
        return self.start + (self.end - self.start) * count / self.duration
