"""Values that change with a counter."""


def linear(start: float, end: float, duration: float, count: int) -> float:
    """Moves from `start` to `end` over `duration` counts, and stays there."""
    return end if count >= duration else start + (end - start) * count / duration
