"""Exploration noise. A process maps the previous noise, zero at an episode's start, to the next."""

import math
from collections.abc import Callable
from typing import Annotated

import numpy as np

from tf2rl_ports.quantities import Fault, NonNegative, Positive


def ou(
    previous: np.ndarray,
    mu: float,
    sigma: float,
    rng: np.random.Generator,
    *,
    theta: NonNegative = 0.15,
    dt: Annotated[Positive, Fault(0.01)] = 1.0,
) -> np.ndarray:
    """One step of an Ornstein-Uhlenbeck process.

    theta: How strongly the noise is drawn back to its mean.
    dt: The time that one step stands for.
    """
    return (
        previous + theta * (mu - previous) * dt + sigma * math.sqrt(dt) * rng.standard_normal(len(previous))
    )


def gaussian(
    previous: np.ndarray,
    mu: float,
    sigma: float,
    rng: np.random.Generator,
    *,
    shared_draw: Annotated[bool, Fault(True)] = False,
) -> np.ndarray:
    """Noise that is drawn anew at each step.

    shared_draw: Whether all dimensions get the same number, as in the origin.
    """
    return np.full(len(previous), mu) + sigma * rng.standard_normal(1 if shared_draw else len(previous))


PROCESSES: dict[str, Callable[..., np.ndarray]] = {"ou": ou, "gaussian": gaussian}
