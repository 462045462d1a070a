"""Annotations for settings: number types whose range is checked before training, and the origins' faults."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from annotated_types import Ge, Gt, Le, Lt

MAX_WORKERS = 1024

Count = Annotated[int, Ge(0), Lt(2**62)]
PositiveCount = Annotated[int, Ge(1), Lt(2**62)]
WorkerCount = Annotated[int, Ge(1), Le(MAX_WORKERS)]
BatchSize = Annotated[int, Ge(1), Le(2**20)]
Width = Annotated[int, Ge(1), Le(2**16)]
Positive = Annotated[float, Gt(0)]
NonNegative = Annotated[float, Ge(0)]
Fraction = Annotated[float, Ge(0), Le(1)]
Decay = Annotated[float, Ge(0), Lt(1)]


@dataclass(frozen=True)
class Fault:
    """Marks the value of a setting, or of a part's parameter, that reproduces a fault of the origin.

    Write `Annotated[bool, Fault(True)]`, and for a choice of part `Annotated[Part, Fault("its_name")]`.
    """

    value: Any
    only_if: Callable[[Any], object] = lambda settings: True
