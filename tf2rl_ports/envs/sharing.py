"""Lets several users take turns on a simulator of which there is only one."""

import contextlib
import pickle
import threading
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, SupportsFloat

import cloudpickle
import gymnasium as gym

from tf2rl_ports.envs.score import Carryover, layers_of
from tf2rl_ports.errors import BadInput, logger
from tf2rl_ports.state import State

_simulators: "weakref.WeakValueDictionary[Hashable, Simulator]" = weakref.WeakValueDictionary()
_opens_twice: dict[Hashable, Any] = {}
"""Its values keep alive the objects whose ids are in the keys."""


def open_env(key: Hashable, build: Callable[[], gym.Env]) -> gym.Env:
    """Whether a second can be open beside the first is found out once for each `key`, by trying."""
    if (simulator := _simulators.get(key)) and simulator.leases:
        return Lease(simulator)
    env = build()
    if key not in _opens_twice:
        try:
            build().close()
            _opens_twice[key] = build
        except BadInput:
            simulator = _simulators[key] = Simulator(env, owned=True)
            return Lease(simulator)
    return env


def borrow(env: gym.Env) -> gym.Env:
    """For an environment that the user built, which is never closed. Its first user gets it; others get copies,
    or take turns if it cannot be copied."""
    simulator = _simulators.get(id(env))
    if simulator is None:
        simulator = _simulators[id(env)] = Simulator(env, owned=False)
        with contextlib.suppress(Exception):
            simulator.pickled = cloudpickle.dumps(env)
    if simulator.leases and simulator.pickled:
        with contextlib.suppress(Exception):
            return pickle.loads(simulator.pickled)
    return Lease(simulator)


@dataclass(eq=False)
class Simulator:
    env: gym.Env
    owned: bool
    pickled: bytes | None = None
    leases: list["Lease"] = field(default_factory=list)
    holder: "Lease | None" = None
    lock: Any = field(default_factory=threading.RLock)


class Lease(gym.Env):
    """One user's view of a simulator. If another has used it meanwhile, this one's episode is first replayed."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator, self.borrowed = simulator, not simulator.owned
        self.through(simulator.env)
        self._start: tuple[dict[str, Any], Any, State] | None = None
        self._actions: list[Any] = []
        self._over = False
        # Training and evaluation seldom change places. More users would at every step.
        if len(simulator.leases) == 2:
            _warn_of_replays(simulator)
        simulator.leases.append(self)

    def through(self, env: gym.Env) -> "Lease":
        """Uses the simulator by way of other wrappers."""
        self.simulated, self.metadata, self.spec = env, env.metadata, env.unwrapped.spec
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self._carryover = Carryover(env)
        return self

    def __getattr__(self, name: str) -> Any:
        """For wrappers that reach into `env.unwrapped`."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.simulated.unwrapped, name)

    @property
    def np_random(self) -> Any:
        with self._simulator.lock:
            return self._take().unwrapped.np_random

    @np_random.setter
    def np_random(self, generator: Any) -> None:
        self._take().unwrapped.np_random = generator

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        with self._simulator.lock:
            env = self._take()
            arguments: dict[str, Any] = {"seed": seed, "options": options}
            self._start = (arguments, pickle.dumps(env.unwrapped.np_random), self.carried_state())
            self._actions, self._over = [], False
            return env.reset(**arguments)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict]:
        with self._simulator.lock:
            env = self._take()
            if self._over:
                # The replay led elsewhere, and ended the episode early.
                return self.reset()[0], 0.0, False, True, {}
            self._actions.append(action)
            return env.step(action)

    def render(self) -> Any:
        with self._simulator.lock:
            return drawing(self._take()).render()

    def close(self) -> None:
        if self in (leases := self._simulator.leases):
            leases.remove(self)
            if not (leases or self.borrowed):
                self._simulator.env.close()

    def carried_state(self) -> State:
        self._take()
        return {"layers": self._carryover.state()}

    def restore_carried_state(self, state: State) -> None:
        self._take()
        self._carryover.restore(state["layers"])

    def _take(self) -> gym.Env:
        env = self.simulated
        with self._simulator.lock:
            if self._simulator.holder is not self:
                self._simulator.holder = self
                if self._start:
                    arguments, generator, carried = self._start
                    env.unwrapped.np_random = pickle.loads(generator)
                    self.restore_carried_state(carried)
                    env.reset(**arguments)
                    self._over = any(any(env.step(action)[2:4]) for action in self._actions)
        return env


def drawing(env: gym.Env) -> gym.Env:
    """Asks an environment that was built with no `render_mode` for pictures."""
    if env.unwrapped.render_mode is None and "rgb_array" in env.metadata.get("render_modes", ()):
        env.unwrapped.render_mode = "rgb_array"
    return env


def all_layers_of(env: gym.Env) -> list[Any]:
    """As `layers_of`, and on through a lease."""
    *wrappers, base = layers_of(env)
    return [*wrappers, *(layers_of(base.simulated) if isinstance(base, Lease) else [base])]


def _warn_of_replays(simulator: Simulator) -> None:
    with simulator.lock:
        env, simulator.holder, action = simulator.env, None, simulator.env.action_space.sample()
        one, other = (pickle.dumps((env.reset(seed=0)[0], env.step(action)[:4])) for _ in range(2))
    message = (
        "Only one of this environment can be open, so workers take turns on it, and each turn replays an episode. {} "
        "Play one episode at a time: --workers 1, or mpi_pg.episodes_per_epoch = 1. If each process can open its own, "
        "give each environment one: paac.env_processes, or as many ranks as episodes."
    )
    if one != other:
        raise BadInput(message.format("Its episodes cannot be replayed."))
    logger.warning(message.format("That is slow."))
