"""A compiled loss never goes on with an old Python value, and plain attributes survive a resume."""

import collections
import sys
import types

import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf

import tf2rl_ports
from tests.agents.test_protocol import BATCH, network
from tests.all_ports.tiny import tiny
from tests.support import assert_same_run, rows
from tf2rl_ports.agents import DQN
from tf2rl_ports.compute.compiled import Compiled

WEIGHT = 1.0
this_module = sys.modules[__name__]


class Reads(DQN):
    """Its metric "read" is what the compiled loss took `read()` to be."""

    def loss(self, batch):
        losses, metrics = super().loss(batch)
        return losses, {**metrics, "read": tf.cast(self.read(), tf.float32)}


def agent_that_reads(read, execution="plain"):
    return type("Mine", (Reads,), {"read": read})(network(), keras.optimizers.SGD(), execution=execution)


class Schedule:
    def __init__(self, value):
        self._value = value

    def __call__(self):
        return self._value


@pytest.mark.parametrize(
    ("hold", "read"),
    [
        (float, lambda self: self.held),
        (int, lambda self: len(range(self.held))),
        (float, lambda self: np.abs(self.held)),
        (lambda value: value > 1, lambda self: 2 if self.held else 1),
        (str, lambda self: float(self.held)),
        (lambda value: np.array([value]), lambda self: self.held[0]),
        (lambda value: {"key": [value]}, lambda self: self.held["key"][0]),
        (lambda value: collections.deque([value]), lambda self: self.held[-1]),
        (lambda value: types.SimpleNamespace(value=value), lambda self: self.held.value),
        (Schedule, lambda self: self.held()),
        (lambda value: lambda: value, lambda self: self.held()),
        (tf.constant, lambda self: self.held),
    ],
)
def test_a_changed_attribute_takes_effect_in_the_next_update(hold, read):
    agent, seen = agent_that_reads(read), []
    for value in (1, 2):
        agent.held = hold(value)
        seen.append(agent.update(BATCH)["read"])
    assert seen == [1, 2]


class ReadsAGlobal(Reads):
    def read(self):
        return WEIGHT


@pytest.mark.parametrize(
    "read", [lambda self: WEIGHT, lambda self: this_module.WEIGHT], ids=["bare", "dotted"]
)
def test_so_does_a_changed_global(read, monkeypatch):
    agent = agent_that_reads(read)
    assert agent.update(BATCH)["read"] == 1
    monkeypatch.setattr(this_module, "WEIGHT", 2.0)
    assert agent.update(BATCH)["read"] == 2


def test_so_do_a_closure_and_what_a_parents_method_reads(monkeypatch):
    class Child(ReadsAGlobal):
        def read(self):
            return offset + super().read()

    agent, offset = Child(network(), keras.optimizers.SGD(), execution="plain"), 0
    assert agent.update(BATCH)["read"] == 1
    offset = 10
    assert agent.update(BATCH)["read"] == 11
    monkeypatch.setattr(this_module, "WEIGHT", 2.0)
    assert agent.update(BATCH)["read"] == 12


def test_so_do_an_outer_list_and_a_number_on_a_layer_while_a_log_may_grow():
    class Scale(keras.Layer):
        def call(self, inputs):
            return self.factor * inputs

    def read(self):
        log.append("traced")
        return self.scale(tf.constant(offsets[0]))

    agent, offsets, log, seen = agent_that_reads(read), [1.0], [], []
    agent.scale = Scale()
    for offsets[0], agent.scale.factor in ((1.0, 1.0), (2.0, 1.0), (2.0, 3.0), (2.0, 3.0)):
        seen.append(agent.update(BATCH)["read"])
    assert (seen, len(log)) == ([1, 2, 6, 6], 3)


def test_a_number_that_keeps_changing_compiles_once_more(monkeypatch):
    agent, built, build = agent_that_reads(lambda self: self.updates, execution="fast"), [], Compiled.__init__
    monkeypatch.setattr(Compiled, "__init__", lambda *given, **more: built.append(build(*given, **more)))
    assert [agent.update(BATCH)["read"] for _ in range(30)] == list(range(30))
    assert len(built) == 2


@pytest.mark.extended
def test_one_that_python_needs_anew_each_time_is_refused_by_name():
    agent = agent_that_reads(lambda self: len(range(self.updates)))
    with pytest.raises(tf2rl_ports.BadInput, match="reads updates, which keeps changing"):
        for update in range(30):
            assert agent.update(BATCH)["read"] == update


class Curriculum(gym.Wrapper):
    """Each episode may be a step longer than the one before."""

    def __init__(self, env):
        super().__init__(env)
        self.level = self.steps = 0

    def step(self, action):
        observation, reward, terminated, _, info = self.env.step(action)
        self.steps += 1
        if ended := terminated or self.steps >= 3 + self.level:
            self.level, self.steps = self.level + 1, 0
        return observation, reward, terminated, ended and not terminated, info


def growing_cartpole():
    return Curriculum(gym.make("CartPole-v1"))


class Annealed(DQN):
    weight = 1.0

    def loss(self, batch):
        losses, metrics = super().loss(batch)
        return self.weight * losses, metrics

    def update(self, batch):
        self.weight *= 0.9
        return super().update(batch)


class Count(tf2rl_ports.Callback):
    episodes = 0

    def on_episode(self, run, episode):
        self.episodes += 1

    def on_end(self, run):
        self.weight = run.agent.weight


@pytest.mark.extended
def test_attributes_of_the_agent_a_callback_and_a_wrapper_survive_a_resume(tmp_path):
    for out, steps in (("whole", 70), ("parts", 37), ("parts", 70)):
        count = Count()
        options = {"env": growing_cartpole, "agent": Annealed, "bindings": tiny("dqn"), "callbacks": [count]}
        run = tf2rl_ports.train("dqn/cartpole", out=tmp_path / out, steps=steps, **options)
    assert_same_run(run, tmp_path / "whole")
    assert [int(row["length"]) for row in rows(run)][:6] == [3, 4, 5, 6, 7, 8]
    assert (count.episodes, count.weight) == (len(rows(run)), pytest.approx(0.9**run.updates))
