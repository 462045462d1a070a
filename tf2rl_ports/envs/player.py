"""Environments as a training loop uses them: checked, scored by whole games, and able to resume mid-game."""

import contextlib
import math
import os
import time
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from tf2rl_ports.envs.reading import checked_copy
from tf2rl_ports.envs.score import Carryover, Scored, as_number, layers_of
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import BadInput, RunFailure, logger
from tf2rl_ports.rl.waiting import announced
from tf2rl_ports.state import State

REPLAY_VARIABLE = "TF2RL_PORTS_REPLAY_SECONDS"
"""Bounds the replay of a game on a resume. It is a variable, since that reaches every process."""
_DEFAULT_REPLAY_SECONDS = 60.0
_SAMPLE_SECONDS = 5.0
_ITEMS_COPIED_PER_STEP = 10


class Game(NamedTuple):
    """A whole game: its raw return, and its length in agent steps."""

    score: float
    length: int


class Player:
    """Starts a game at once. `step` takes an agent's action (see `Spaces`); call `reset` when an episode ends.

    Simulators cannot be saved exactly in mid-game. So the state is what a reset depends on (the random stream,
    and the `Carryover`) from before the game began, and every action since.
    """

    def __init__(self, env: gym.Env, seed: int) -> None:
        if not any(isinstance(layer, Scored) for layer in layers_of(env)):
            env = Scored(env)
        self.env, self.spaces = env, Spaces.of(env)
        self._scored = next(layer for layer in layers_of(env) if isinstance(layer, Scored))
        self._carryover = Carryover(env)
        self._box = isinstance(self.spaces.observation, gym.spaces.Box)
        self.restart(seed)

    def restart(self, seed: int) -> None:
        """Abandons the game for a new one that depends on `seed` alone."""
        self._begin_journal(self._origin(seed))
        self._observe(*self.env.reset(seed=seed))
        self._scored.finished_scores.clear()
        self.game_length = 0

    def step(self, action: Any) -> tuple[Any, float, bool, bool]:
        """Returns the observation, the reward, terminated and truncated."""
        action = int(action) if self.spaces.discrete else np.array(action, self.spaces.action_dtype)
        observation, reward, terminated, truncated, info = self.env.step(self.spaces.to_env(action))
        self._actions.append(action)
        self.game_length += 1
        reward = as_number(reward)
        if not math.isfinite(reward):
            raise RunFailure(f"The environment gave a reward of {reward}; NaN and infinity cannot be learnt.")
        self._observe(observation, info)
        return self.observation, reward, bool(terminated), bool(truncated)

    def reset(self) -> list[Game]:
        """Begins the next episode. Returns the game that has ended, or none if only a life was lost."""
        # A wrapper's large table is not copied at every reset: the journal then spans several games.
        is_due = len(self._actions) >= self._carryover.size // _ITEMS_COPIED_PER_STEP
        origin, steps = self._origin(seed=None) if is_due else None, self._scored.steps
        self._observe(*self.env.reset())
        if origin and self._scored.steps_at_reset == steps:
            self._begin_journal(origin)
        else:
            self._resets.append(len(self._actions))
        games = [Game(score, self.game_length) for score in self._scored.finished_scores[:1]]
        if games:
            self._scored.finished_scores.clear()
            self.game_length = 0
        return games

    @property
    def game_score(self) -> float:
        """The raw return of the game so far."""
        return self._scored.score

    def state(self) -> State:
        """Take it between two steps of an episode, or just after a reset."""
        return {
            "origin": self._journal_origin,
            "actions": np.array(self._actions),
            "resets": list(self._resets),
            "game_length": self.game_length,
            "arrival": self._fingerprint(),
        }

    def restore(self, state: State) -> bool:
        """Replays the game. If that arrives elsewhere or takes too long, starts a new one and returns False."""
        if failure := self._replay(state):
            consequence = "Starting a new episode: this run will differ from an unbroken one."
            logger.warning("The environment cannot be restored, since %s. %s", failure, consequence)
            self.restart(state["arrival"])
        return not failure

    def close(self) -> None:
        self.env.close()

    def _replay(self, state: State) -> str:
        """Returns why it failed, if it did."""
        origin, actions, resets = state["origin"], state["actions"], set(state["resets"])
        if origin["rng"] is not None:
            self.env.unwrapped.np_random.bit_generator.state = origin["rng"]
        self._carryover.restore(origin["carried"])
        self._begin_journal(origin)
        self._observe(*self.env.reset(seed=origin["seed"]))
        limit, began, diverged = replay_seconds(), time.monotonic(), "replaying its actions led elsewhere"
        with announced("Replaying the game that was under way", len(actions), "steps") as advance:
            for count, action in enumerate(actions, start=1):
                if any(self.step(action)[2:]) != (count in resets):
                    return diverged
                if count in resets:
                    self.reset()
                advance()
                # It gives up at the limit, or as soon as it is plain that it would take over twice as long.
                spent = time.monotonic() - began
                expected = spent * len(actions) / count
                is_too_slow = spent > limit or (spent > _SAMPLE_SECONDS and expected > 2 * limit)
                if is_too_slow and count < len(actions):
                    return f"replaying it would take about {expected:,.0f} s, and {REPLAY_VARIABLE} allows {limit:g}"
        self._scored.finished_scores.clear()
        self.game_length = state["game_length"]
        return "" if self._fingerprint() == state["arrival"] else diverged

    def _origin(self, seed: int | None) -> State:
        rng = self.env.unwrapped.np_random if seed is None else None
        return {
            "seed": seed,
            "rng": rng.bit_generator.state if isinstance(rng, np.random.Generator) else None,
            "carried": self._carryover.state(),
        }

    def _begin_journal(self, origin: State) -> None:
        self._journal_origin = origin
        self._actions: list[Any] = []
        self._resets: list[int] = []

    def _observe(self, observation: Any, info: dict[str, Any]) -> None:
        if self._box:
            observation = checked_copy(observation, self.spaces.observation, self.spaces.observation.dtype)
        self.observation, self.info = observation, info

    def _fingerprint(self) -> int:
        parts = self.observation.values() if isinstance(self.observation, dict) else [self.observation]
        return zlib.crc32(b"".join(np.asarray(part).tobytes() for part in (*parts, self.game_score)))


def replay_seconds() -> float:
    text = os.environ.get(REPLAY_VARIABLE, "").strip()
    with contextlib.suppress(ValueError):
        if (seconds := float(text or _DEFAULT_REPLAY_SECONDS)) >= 0:
            return seconds
    raise BadInput(f"{REPLAY_VARIABLE} must be a number of seconds, or inf; not {text!r}.")


class Steps(NamedTuple):
    """One step of each environment. Where an episode ended, the observation is the next episode's first."""

    observations: np.ndarray
    rewards: np.ndarray
    ended: np.ndarray
    cut_short: dict[int, np.ndarray]
    """The last observation of each episode that was truncated and not terminated, by environment."""
    games: dict[int, Game]


class Vector(Protocol):
    """Environments that step together. They are reset here, so that no transition spans two episodes."""

    def observations(self) -> np.ndarray: ...

    def step(self, actions: np.ndarray, on_progress: Callable[[], object] = ...) -> Steps: ...

    def state(self) -> list[State]: ...

    def restore(self, states: Sequence[State]) -> list[bool]: ...

    def close(self) -> None: ...


class Players:
    """A `Vector` in this process: one environment for each seed."""

    def __init__(self, make_env: Callable[[], gym.Env], seeds: Sequence[int]) -> None:
        self.players = [Player(make_env(), seed) for seed in seeds]

    def observations(self) -> np.ndarray:
        return np.array([player.observation for player in self.players])

    def step(self, actions: np.ndarray, on_progress: Callable[[], object] = lambda: None) -> Steps:
        rewards, ended, cut_short = [], [], {}
        games: dict[int, Game] = {}
        for index, (player, action) in enumerate(zip(self.players, actions, strict=True)):
            observation, reward, terminated, truncated = player.step(action)
            on_progress()
            rewards.append(reward)
            ended.append(terminated or truncated)
            if truncated and not terminated:
                cut_short[index] = observation
            if ended[-1]:
                games.update((index, game) for game in player.reset())
        return Steps(self.observations(), np.array(rewards), np.array(ended), cut_short, games)

    def state(self) -> list[State]:
        return [player.state() for player in self.players]

    def restore(self, states: Sequence[State]) -> list[bool]:
        return [player.restore(state) for player, state in zip(self.players, states, strict=True)]

    def close(self) -> None:
        for player in self.players:
            player.close()
