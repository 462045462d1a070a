"""A whole port from outside the package, with a training loop of its own."""

from dataclasses import dataclass
from typing import ClassVar

import keras
from pydantic import PositiveFloat

from tf2rl_ports import CommonSettings, EpsilonGreedy, Plan, Player, Policy, Port, Trainer, make_env, stream


@dataclass(frozen=True, kw_only=True)
class Settings(CommonSettings):
    flags: ClassVar = {"env": "env"}

    env: str = "CartPole-v0"
    """The environment, which must have Discrete actions."""
    noise: PositiveFloat = 1.0
    """The deviation of each trial from the best weights so far."""


class HillClimbing(Port):
    settings_type = Settings

    def make_env(self, settings, *, render=False):
        return make_env(settings.env, render=render)

    def plan(self, settings):
        return Plan(*self.probe(settings), total_steps=2000)

    def policy(self, settings, spaces):
        layers = [
            keras.Input(spaces.observation.shape),
            keras.layers.Dense(spaces.action_size, use_bias=False),
        ]
        return Policy(keras.Sequential(layers), spaces, EpsilonGreedy(0.0))

    def trainer(self, settings, plan, devices):
        return Climber(self, settings, plan)


class Climber(Trainer):
    def __init__(self, port, settings, plan):
        super().__init__(port, settings)
        self.policy, self.total_steps = port.policy(settings, plan.spaces), plan.total_steps
        self.player, self.rng = (
            Player(port.make_env(settings), settings.seed),
            stream(settings.seed, "trials"),
        )
        self.best_score = 0.0

    def train(self, run):
        while run.proceed() and (self.settings.steps or run.agent_steps < self.total_steps):
            (best,) = self.policy.model.get_weights()
            trial, ended = best + self.rng.normal(0, self.settings.noise, best.shape), False
            while not ended:
                ended = any(self.player.step((self.player.observation @ trial).argmax())[2:])
                run.agent_steps += 1
            (game,) = self.player.reset()
            run.record_game(game)
            if game.score >= self.best_score:
                self.best_score = game.score
                self.policy.model.set_weights([trial])
                run.updates += 1

    def conclude(self, run):
        self.evaluate(run, 1)

    def state(self):
        return {
            "best_score": self.best_score,
            "player": self.player.state(),
            "rng": self.rng.bit_generator.state,
        }

    def restore(self, state):
        self.best_score, self.rng.bit_generator.state = state["best_score"], state["rng"]
        self.player.restore(state["player"])

    def close(self):
        self.player.env.close()
