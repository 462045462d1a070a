"""Observations that are standardised as they arrive, so that a rollout stores what the policy saw."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from tf2rl_ports.envs.player import Steps, Vector
from tf2rl_ports.errors import BadInput
from tf2rl_ports.rl.encoders import RunningNormalization
from tf2rl_ports.state import State


class StepNormalizer:
    """A `Vector` around another, as Baselines' VecNormalize. It takes over from the model's own normalising layer.

    That layer does nothing within an `iteration`. At any other time it holds these statistics, so that
    evaluations, checkpoints and exports have them.
    """

    def __init__(self, environments: Vector, model: keras.Model) -> None:
        found = [layer for layer in model.layers if isinstance(layer, RunningNormalization)]
        if len(found) != 1 or found[0].input is not model.inputs[0]:
            raise BadInput(
                "normalize_at = 'step' needs an observation that is one vector. Bind it to 'update'."
            )
        self._environments, self._layer = environments, found[0]
        self._layer.trainable = False
        self.moments = RunningMeanStd(shape=model.inputs[0].shape[1:])
        self._latest = environments.observations()
        self._has_begun = False

    @contextlib.contextmanager
    def iteration(self) -> Iterator[None]:
        moments, (count, mean, variance) = self.moments, self._layer.get_weights()
        if not self._has_begun:
            if count:  # A warm start has filled the layer.
                moments.update_from_moments(mean, variance, float(count))
            self._include_latest()
            self._has_begun = True
        self._layer.set_weights([count, np.zeros_like(mean), np.ones_like(variance)])
        yield
        self._layer.set_weights([np.float32(each) for each in (moments.count, moments.mean, moments.var)])

    def observations(self) -> np.ndarray:
        return self._standardised(self._latest)

    def step(self, actions: np.ndarray, on_progress: Callable[[], object] = lambda: None) -> Steps:
        self._latest, rewards, ended, cut_short, games = self._environments.step(actions, on_progress)
        self._include_latest()
        cut_short = {index: self._standardised(last) for index, last in cut_short.items()}
        return Steps(self.observations(), rewards, ended, cut_short, games)

    def state(self) -> list[State]:
        return [*self._environments.state(), {**vars(self.moments), "has_begun": self._has_begun}]

    def restore(self, states: Sequence[State]) -> list[bool]:
        *of_environments, own = states
        self.moments.count, self.moments.mean, self.moments.var = own["count"], own["mean"], own["var"]
        restored = self._environments.restore(of_environments)
        self._latest, self._has_begun = self._environments.observations(), own["has_begun"]
        return restored

    def close(self) -> None:
        self._environments.close()

    def _include_latest(self) -> None:
        # A pass for one row's mean and variance would cost as much as a simulator's step.
        if len(self._latest) == 1:
            self.moments.update_from_moments(self._latest[0], 0.0, 1)
        else:
            self.moments.update(self._latest)

    def _standardised(self, observations: np.ndarray) -> Any:
        standardised = self._layer.standardised(observations, self.moments.mean, self.moments.var, np)
        return standardised.astype(np.float32)
