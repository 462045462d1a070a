"""How to build a run's environment, in a form that a worker process can use without TensorFlow."""

from collections.abc import Callable
from dataclasses import dataclass

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from tf2rl_ports.envs import CATCH
from tf2rl_ports.envs.make import make_env
from tf2rl_ports.envs.reading import Handling
from tf2rl_ports.user_code import objects
from tf2rl_ports.user_code.modules import import_user_module


@dataclass(frozen=True)
class EnvRecipe:
    name: str
    atari: Callable[..., gym.Env]
    wrappers: tuple[Callable[[gym.Env], gym.Env], ...]
    frame_shape: tuple[int, int]
    stacked_frames: int
    stale_frames: bool
    max_episode_steps: int | None
    handling: Handling | None = None

    def __call__(self, *, render: bool = False) -> gym.Env:
        frames = {name: getattr(self, name) for name in ("frame_shape", "stacked_frames", "stale_frames")}
        return make_env(
            self.name,
            atari=lambda game: self.atari(game, self.frame_shape, self.stacked_frames),
            wrappers=self.wrappers,
            max_episode_steps=self.max_episode_steps,
            render=render,
            options=frames if self.name == CATCH else None,
            handling=self.handling,
        )


class TravellingRecipe:
    """A recipe with what a new process lacks: the environment's registration."""

    def __init__(self, recipe: EnvRecipe) -> None:
        self._recipe = recipe
        self._spec: EnvSpec | None = gym.registry.get(recipe.name)

    def __call__(self) -> gym.Env:
        if (module := self._recipe.name.rpartition(":")[0]) and not objects.is_given(self._recipe.name):
            import_user_module(module)
        if self._spec:
            gym.registry[self._spec.id] = self._spec
        return self._recipe()
