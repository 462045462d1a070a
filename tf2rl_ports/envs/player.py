"""An environment as a training loop uses it: checked, scored by whole games, and able to resume mid-game."""

import logging
import math
import zlib
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from tf2rl_ports.envs.carryover import Carryover
from tf2rl_ports.envs.reading import checked_copy
from tf2rl_ports.envs.replay_limit import TooSlow, in_time
from tf2rl_ports.envs.score import Scored, as_number, layers_of
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import RunFailure
from tf2rl_ports.state import State

logger = logging.getLogger(__name__)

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
        try:
            if self._replay(state) and self._fingerprint() == state["arrival"]:
                self.game_length = state["game_length"]
                return True
            cause = "replaying its actions led elsewhere"
        except TooSlow as error:
            cause = str(error)
        logger.warning(
            "The environment cannot be restored, since %s. "
            "Starting a new episode: this run will differ from an unbroken one.",
            cause,
        )
        self.restart(state["arrival"])
        return False

    def close(self) -> None:
        self.env.close()

    def _replay(self, state: State) -> bool:
        origin, resets = state["origin"], set(state["resets"])
        if origin["rng"] is not None:
            self.env.unwrapped.np_random.bit_generator.state = origin["rng"]
        self._carryover.restore(origin["carried"])
        self._begin_journal(origin)
        self._observe(*self.env.reset(seed=origin["seed"]))
        for count, action in enumerate(in_time(state["actions"]), start=1):
            _, _, terminated, truncated = self.step(action)
            if (terminated or truncated) != (count in resets):
                return False
            if count in resets:
                self.reset()
        self._scored.finished_scores.clear()
        return True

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
