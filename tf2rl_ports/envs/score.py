"""Keeps the raw score of whole games, beneath every stage that splits episodes or alters rewards."""

from collections.abc import Iterator
from typing import Any, SupportsFloat

import gymnasium as gym


class Scored(gym.Wrapper):
    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.score = 0.0
        self.finished_scores: list[float] = []
        self.steps = 0
        self.steps_at_reset = 0
        self._in_game = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        # A wrapper above may have ended the game, with a time limit for one.
        self._finish_game()
        self.steps_at_reset = self.steps
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict]:
        outcome = self.env.step(action)
        self.score += float(outcome[1])
        self.steps += 1
        self._in_game = True
        if outcome[2] or outcome[3]:
            self._finish_game()
        return outcome

    def _finish_game(self) -> None:
        if self._in_game:
            self.finished_scores.append(self.score)
        self.score, self._in_game = 0.0, False


def layers_of(env: gym.Env) -> Iterator[gym.Env]:
    """An environment's wrappers from the outermost in, and then the environment itself."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
    yield env
