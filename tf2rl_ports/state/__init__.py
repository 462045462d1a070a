"""What a checkpoint can hold, for the parts that save themselves but know nothing of files."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

State = dict[str, Any]
"""String-keyed dicts and lists, nested, of None, numbers, strings, bytes, arrays and pieces."""


@dataclass(frozen=True)
class Piece:
    """Bulk data that never changes, so that it is written once and shared by later checkpoints.

    Within a run, one `key` must always mean the same arrays. `read` is called only when the piece is
    needed, which keeps one piece in memory at a time. A restored state holds pieces again, or None in
    place of every piece if no checkpoint has them all intact.
    """

    key: str
    read: Callable[[], Mapping[str, np.ndarray]]
