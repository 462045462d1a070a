"""Small environments whose every number can be worked out by hand. Importing this module registers them."""

import ctypes
import itertools
import os
import time

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


class Counter(gym.Env):
    """Shows [steps in this episode, episode number], pays `reward` a step, and terminates after each of `lengths`."""

    def __init__(self, lengths=(5,), reward=1.0, action_space=None, observation_space=None):
        self.action_space = action_space or Discrete(2)
        self.observation_space = observation_space or Box(-np.inf, np.inf, (2,), np.float32)
        self.lengths, self.reward = list(lengths), reward
        self.episode = self.steps = 0
        self.actions = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.steps = 0 if seed is not None else self.episode + 1, 0
        return self.observe(), {}

    def step(self, action):
        self.actions.append(action)
        self.steps += 1
        return (
            self.observe(),
            self.reward,
            self.steps >= self.lengths[self.episode % len(self.lengths)],
            False,
            {},
        )

    def observe(self):
        return np.array([self.steps, self.episode], self.observation_space.dtype)

    def carried_state(self):
        return {"episode": self.episode}

    def restore_carried_state(self, state):
        self.episode = state["episode"]


class Faulty(Counter):
    """Goes wrong at one step of its life, if that is longer than the single step of the start-up check."""

    def __init__(self, fault, at_step=30, **options):
        super().__init__(**options)
        self.fault, self.at_step = fault, at_step

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if len(self.actions) >= self.at_step:
            if self.fault == "raise":
                raise ZeroDivisionError("the simulator broke")
            if self.fault == "hang":
                time.sleep(3600)
            if self.fault == "deadlock":
                mutex = ctypes.create_string_buffer(64)
                for _ in range(2):
                    ctypes.CDLL(None).pthread_mutex_lock(mutex)
            reward = {"nan_reward": np.nan, "infinite_reward": np.inf}.get(self.fault, reward)
            observation *= np.nan if self.fault == "nan_observation" else 1
        return observation, reward, *rest


class Unrepeatable(Counter):
    """Draws from the system, as a robot or a remote simulator would."""

    def observe(self):
        return np.frombuffer(os.urandom(8), np.uint32).astype(np.float32) / 2**32


class OldApi(Counter):
    def reset(self):
        return self.observe()

    def step(self, action):
        return self.observe(), 0.0, False, {}


class DictObservations(Counter):
    def __init__(self, **options):
        super().__init__(**options)
        self.observation_space = gym.spaces.Dict(steps=Box(0, 99, (1,)), parity=Discrete(2))

    def observe(self):
        return {"steps": np.array([self.steps], np.float32), "parity": self.steps % 2}


_numbers = itertools.count()


def registered(env_type=Counter, max_episode_steps=None, **options):
    """The id of a new environment in this process."""
    name = f"Test{next(_numbers)}-v0"
    gym.register(name, lambda: env_type(**options), max_episode_steps=max_episode_steps)
    return name


gym.register("Counter-v0", Counter)
for _name, _fault in [
    ("NanReward", "nan_reward"),
    ("Raises", "raise"),
    ("Hangs", "hang"),
    ("HangsNatively", "deadlock"),
]:
    gym.register(f"{_name}-v0", Faulty, kwargs={"fault": _fault})
