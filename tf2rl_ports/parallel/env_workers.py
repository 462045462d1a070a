"""Environments in supervised worker processes. Run as a module, this is one worker. No TensorFlow."""

import contextlib
import itertools
import pickle
import sys
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np

from tf2rl_ports.envs.player import Players, Steps
from tf2rl_ports.errors import RunFailure
from tf2rl_ports.parallel import processes
from tf2rl_ports.parallel.processes import Failure
from tf2rl_ports.parallel.stopping import Watchdog, hang_failure
from tf2rl_ports.state import State

_POLL_SECONDS = 0.25
_START_SECONDS = 600.0
"""The least time allowed for building environments, and for replaying their games on a resume."""
_CLOSE_SECONDS = 3.0


class PlayersInProcesses:
    """A `Vector` whose environments are shared out among processes, with the same results as `Players`.

    A worker that fails, dies or gives no answer for `stall_seconds` raises its error here.
    """

    def __init__(
        self, make_env: Callable[[], gym.Env], seeds: Sequence[int], count: int, stall_seconds: float
    ) -> None:
        recipe = cloudpickle.dumps(make_env)
        self._stall_seconds = stall_seconds
        self._workers: list[_Worker] = []
        try:
            for bounds in itertools.pairwise(len(seeds) * index // count for index in range(count + 1)):
                self._workers.append(_Worker(slice(*bounds)))
            self._ask_all("start", lambda share: (recipe, seeds[share]), _START_SECONDS)
        except BaseException:
            self.close()
            raise

    def observations(self) -> np.ndarray:
        return np.concatenate(self._ask_all("observations"))

    def step(self, actions: np.ndarray, on_progress: Callable[[], object] = lambda: None) -> Steps:
        answers = self._ask_all("step", lambda share: (actions[share],))
        on_progress()
        *arrays, cut_short, games = zip(*answers, strict=True)
        observations, rewards, ended = map(np.concatenate, arrays)
        return Steps(observations, rewards, ended, *map(self._by_environment, (cut_short, games)))

    def state(self) -> list[State]:
        return [state for states in self._ask_all("state") for state in states]

    def restore(self, states: Sequence[State]) -> list[bool]:
        answers = self._ask_all("restore", lambda share: (states[share],), _START_SECONDS)
        return [restored for answer in answers for restored in answer]

    def close(self) -> None:
        for worker in self._workers:
            worker.connection.close()
        processes.end_all([worker.process for worker in self._workers], _CLOSE_SECONDS)

    def _ask_all(
        self, method: str, arguments: Callable[[slice], tuple] = lambda share: (), least_seconds: float = 0.0
    ) -> list[Any]:
        for worker in self._workers:
            # Sending to a dead worker fails; waiting for its answer then says how it died.
            with contextlib.suppress(OSError):
                worker.connection.send((method, arguments(worker.share)))
        return [worker.answer(max(self._stall_seconds, least_seconds)) for worker in self._workers]

    def _by_environment(self, parts: Sequence[dict[int, Any]]) -> dict[int, Any]:
        pairs = zip(self._workers, parts, strict=True)
        return {worker.share.start + index: value for worker, part in pairs for index, value in part.items()}


class _Worker:
    def __init__(self, share: slice) -> None:
        self.share = share
        self._name = f"the process of environments {share.start} to {share.stop - 1}"
        self.process, self.connection = processes.spawn_with_pipe(__name__, [], {"OMP_NUM_THREADS": "1"})

    def answer(self, seconds: float) -> Any:
        watchdog = Watchdog()
        # A child of a dead worker may still hold the other end open, so the process is asked too.
        with contextlib.suppress(EOFError, OSError):
            while self.process.poll() is None:
                if self.connection.poll(_POLL_SECONDS):
                    if isinstance(answer := self.connection.recv(), Failure):
                        raise answer.error(self._name.capitalize())
                    return answer
                if watchdog.seconds() > seconds:
                    self.process.kill()
                    raise hang_failure(self._name, seconds)
        processes.end_all([self.process], _CLOSE_SECONDS)
        raise RunFailure(f"{self._name.capitalize()} {processes.how_it_ended(self.process.returncode)}.")


def _serve(connection: Connection) -> None:
    """Answers calls of the methods of `Players` until the parent hangs up."""
    players = None
    with contextlib.suppress(EOFError, OSError):
        while True:
            method, arguments = connection.recv()
            try:
                if method == "start":
                    players, answer = Players(pickle.loads(arguments[0]), arguments[1]), None
                else:
                    answer = getattr(players, method)(*arguments)
            except Exception as error:
                answer = Failure.of(error)
            connection.send(answer)
    if players:
        players.close()


if __name__ == "__main__":
    processes.follow_parent()
    _serve(Connection(int(sys.argv[1])))
