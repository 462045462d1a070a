"""Environments and wrappers for worker processes, which must not import TensorFlow."""

import os
import signal
import sys

import gin
import gymnasium as gym

from tests.environments import Counter


class Dies(Counter):
    def step(self, action):
        os.kill(os.getpid(), signal.SIGKILL)


class PaysWithoutTensorFlow(Counter):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, wage() * ("tensorflow" not in sys.modules), *rest


@gin.configurable
def wage(amount=1.0):
    return amount


@gin.configurable
def time_limit(env, steps=99):
    return gym.wrappers.TimeLimit(env, steps)
