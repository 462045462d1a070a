"""The asynchronous loop: threads, each with an environment and a copy of the weights, update one shared model."""

import collections
import contextlib
import functools
import threading
import time
from abc import abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from tf2rl_ports.agents.base import Agent
from tf2rl_ports.agents.holdings import without_weights
from tf2rl_ports.compute.devices import Devices
from tf2rl_ports.compute.executor import Executor
from tf2rl_ports.loops.base import EvaluationSchedule, Loop
from tf2rl_ports.parallel.threads import Threads
from tf2rl_ports.run.run import Run
from tf2rl_ports.state import State

A = TypeVar("A", bound=Agent)

_SUPERVISE_SECONDS = 1.0


W = TypeVar("W", bound=Any)
"""A worker: it has an environment, the `agent` that plays it, and `state` and `restore`."""


def thread_agents(agent: A, devices: Devices, kinds: Sequence[Hashable]) -> list[A]:
    """One for each of `kinds`. They take the devices in turn, and there those of one kind share compiled code."""
    devices = devices.executing(agent.devices.execution)
    executor_for = functools.cache(lambda kind, device: Executor(devices.alone(device)))
    return [agent.for_thread(executor_for(kind, index % len(devices))) for index, kind in enumerate(kinds)]


class AsynchronousLoop(Loop, Generic[W]):
    """`agent` holds the shared weights. With fewer threads than workers, each takes the one that waited longest."""

    def __init__(
        self,
        agent: Agent,
        schedule: EvaluationSchedule,
        workers: Sequence[W],
        threads: int,
        stall_seconds: float,
    ) -> None:
        super().__init__(agent, schedule)
        self.workers, self._thread_count, self._stall_seconds = workers, threads, stall_seconds
        self._waiting = collections.deque(range(len(workers)))
        self.counting = threading.Lock()
        """Hold it to change the run's counters."""
        self._going, self._next_supervision = True, 0.0

    @abstractmethod
    def cycle(self, run: Run, index: int) -> bool:
        """One rollout and update of that worker, in any thread. False once the run has all its steps."""

    @contextlib.contextmanager
    def running(self, run: Run) -> Iterator[None]:
        self._going = run.proceed()
        cycles = [functools.partial(self._work, run, thread) for thread in range(self._thread_count)]
        with Threads(cycles, self._stall_seconds) as self._threads:
            yield

    def advance(self, run: Run) -> None:
        self._going = self._threads.working()

    def paused(self) -> contextlib.AbstractContextManager[Any]:
        return self._threads.paused()

    def supervise(self, run: Run) -> None:
        if time.monotonic() >= self._next_supervision:
            self._going = self._threads.working() and run.proceed(self.paused)
            self._next_supervision = time.monotonic() + _SUPERVISE_SECONDS

    def is_finished(self, run: Run) -> bool:
        return not self._going

    def state(self) -> State:
        workers = [{**each.state(), "agent": without_weights(each.agent.state())} for each in self.workers]
        return {**super().state(), "workers": workers, "waiting": list(self._waiting)}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._waiting = collections.deque(state.get("waiting", self._waiting))
        for worker, saved in zip(self.workers, state["workers"], strict=True):
            worker.agent.holdings.follow_shared()
            worker.agent.restore({**worker.agent.state(), **saved.get("agent", {})})
            worker.restore(saved)

    def _work(self, run: Run, thread: int) -> bool:
        if run.stop_signal or not self._going:
            return False
        # With a thread for each, workers keep theirs: an environment may need to stay in one thread.
        takes_turns = self._thread_count < len(self.workers)
        index = self._waiting.popleft() if takes_turns else thread
        self.workers[index].agent.holdings.follow_shared()
        goes_on = self.cycle(run, index)
        if takes_turns:
            (self._waiting.append if goes_on else self._waiting.appendleft)(index)
        return goes_on
