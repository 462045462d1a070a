"""Number types that carry their range. A setting annotated with one is checked before training."""

from typing import Annotated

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
