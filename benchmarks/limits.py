"""How fast this machine could train if it did nothing but the textbook's multiplications and the emulation.

A run can exceed this limit where the distinct-patch pass skips most of those multiplications.
"""

import functools
import itertools
import timeit
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tf2rl_ports.envs.atari import Atari
from tf2rl_ports.parallel.resources import core_count


class Cost(NamedTuple):
    """The floating-point operations of a network, for one row."""

    forward: float
    gradient: float
    """Forwards, back to the weights, and back to the input of every layer but the first."""


class Work(NamedTuple):
    """What one agent step takes."""

    operations: float
    game: str | None = None

    def most_steps_per_second(self) -> float:
        emulation = 1 / (core_count() * emulator_rate(self.game)) if self.game else 0.0
        return 1 / (self.operations / operations_per_second() + emulation)


def dense(*widths: int) -> Cost:
    return _cost([inputs * outputs for inputs, outputs in itertools.pairwise(widths)])


def convolutional(filters: Sequence[int], units: int) -> Cost:
    """Of the usual network on four frames of 84 x 84, less its small heads."""
    side, channels, products = 84, 4, []
    for count, (kernel, stride) in zip(filters, [(8, 4), (4, 2), (3, 1)], strict=False):
        side = (side - kernel) // stride + 1
        products.append(side**2 * kernel**2 * channels * count)
        channels = count
    return _cost([*products, side**2 * channels * units])


def _cost(products: Sequence[int]) -> Cost:
    return Cost(2 * sum(products), 6 * sum(products) - 2 * products[0])


@functools.cache
def operations_per_second() -> float:
    """Of a large float32 product on all cores."""
    matrix = np.ones((2048, 2048), np.float32)
    return 2 * 2048**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=8))


@functools.cache
def emulator_rate(game: str) -> float:
    """Steps of 4 frames in a second on one core, under random actions and with no screen read."""
    ale, rng = Atari(game, frameskip=4, sticky_actions=0.0, max_frames=0).ale, np.random.default_rng(0)

    def play() -> None:
        for action in rng.choice(ale.getMinimalActionSet(), 500).repeat(4):
            ale.act(action)
            if ale.game_over():
                ale.reset_game()

    return 500 / min(timeit.repeat(play, number=1, repeat=4))
