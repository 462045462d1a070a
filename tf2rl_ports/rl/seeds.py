"""Every random stream of a run, derived from its one seed."""

import zlib

import numpy as np


def stream(seed: int, *purpose: str | int) -> np.random.Generator:
    """The generator for one purpose, such as `stream(seed, "explore", worker)`."""
    path = tuple(zlib.crc32(part.encode()) if isinstance(part, str) else part for part in purpose)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=path))


def derived_seed(seed: int, *purpose: str | int) -> int:
    """A seed for a library that keeps its own generator."""
    return int(stream(seed, *purpose).integers(2**31 - 1))
