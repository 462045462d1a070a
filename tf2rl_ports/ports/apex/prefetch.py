"""Unpacks the learner's next batches while it updates."""

import collections
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from tf2rl_ports.rl.prioritised_replay import PrioritisedReplay, Sample
from tf2rl_ports.rl.transitions import WeightedTransitions


class Prefetcher:
    """Keeps `depth` batches under way, so each is drawn by priorities that are so many updates older."""

    def __init__(
        self,
        replay: PrioritisedReplay,
        draw: Callable[[], Sample],
        unpack: Callable[[Sample], WeightedTransitions],
        depth: int,
    ) -> None:
        self._replay, self._draw, self._unpack, self._depth = replay, draw, unpack, depth
        self._threads = ThreadPoolExecutor(max(depth, 1), "prefetch")
        self._coming: collections.deque[tuple[np.ndarray, int, Future[WeightedTransitions]]] = (
            collections.deque()
        )

    def next(self) -> tuple[np.ndarray, int, WeightedTransitions]:
        """The slots, how many rows the replay had been given when they were drawn, and their batch."""
        if not self._depth:
            sample = self._draw()
            return sample.slots, self._replay.added, self._unpack(sample)
        while len(self._coming) <= self._depth:
            sample = self._draw()
            self._coming.append(
                (sample.slots, self._replay.added, self._threads.submit(self._unpack, sample))
            )
        slots, added, batch = self._coming.popleft()
        return slots, added, batch.result()

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
