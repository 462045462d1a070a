"""The rows that an update learns from, and how they are joined and cut up."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np


class Steps(NamedTuple):
    """One row for each step."""

    observation: Any
    action: Any
    advantage: Any
    value_target: Any


def joined(parts: Sequence[Steps]) -> Steps:
    """Images stay where they are, in a list: joining them would double the memory that an epoch takes."""
    observations, *others = zip(*parts, strict=True)
    images = observations[0].ndim > 2
    rows = list(itertools.chain(*observations)) if images else np.concatenate(observations)
    return Steps(rows, *map(np.concatenate, others))


def chunks_of(batch: Steps, most_rows: int) -> Iterator[Steps]:
    """As few as can be, and all of about one size, so that none is too small for batch statistics."""
    lengths = set(map(len, batch))
    if len(lengths) > 1 or not (rows := lengths.pop()):
        raise ValueError(f"Every part of a batch needs one row for each step, not {list(map(len, batch))}.")
    count = -(-rows // most_rows)
    for first, end in itertools.pairwise(rows * number // count for number in range(count + 1)):
        yield type(batch)(*(np.asarray(column[first:end]) for column in batch))
