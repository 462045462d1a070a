"""Tensor environments in a run."""

import dataclasses
import logging
import os
import signal
import types

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete

import tf2rl_ports
from tests.all_ports.tiny import tiny
from tests.support import assert_same_state, bindings_for, record, rows, saved, trainer_of
from tf2rl_ports.agents import PPO
from tf2rl_ports.loops.collector import Collector
from tf2rl_ports.loops.tensor_collector import TensorCollector


class Corridor(tf2rl_ports.TensorEnv):
    observation_space, action_space, max_episode_steps = Box(0, 1, (1,)), Discrete(2), 6

    def reset(self, count, seed):
        return {"place": tf.random.stateless_uniform([count], seed, 0, 2, tf.int32)}

    def observe(self, state):
        return tf.cast(state["place"], tf.float32)[:, None] / 4

    def step(self, state, action, seed):
        place = tf.maximum(state["place"] + 2 * tf.cast(action, tf.int32) - 1, 0)
        return {"place": place}, tf.where(place == 4, 5.0, -0.5), place == 4


class Parts(Corridor):
    observation_space = Dict(place=Discrete(5), near=Box(0, 1, (1,)))

    def observe(self, state):
        return {"place": state["place"], "near": super().observe(state)}


class Growing(Corridor):
    def step(self, state, action, seed):
        return {"place": tf.stack([state["place"]] * 2, axis=1)}, *super().step(state, action, seed)[1:]


class InPython(Corridor):
    def step(self, state, action, seed):
        action = tf.ensure_shape(tf.numpy_function(np.abs, [action], action.dtype), action.shape)
        return super().step(state, action, seed)


def train(out, steps, env=Corridor, port="ppo", execution="fast", **options):
    bindings = [*tiny(port), *bindings_for(port, execution=execution)]
    return tf2rl_ports.train(port, env=env, out=out, steps=steps, bindings=bindings, **options)


@pytest.mark.extended
@pytest.mark.parametrize(
    ("env", "options"),
    [
        ("Tensor/Pendulum-v1", {"max_episode_steps": 7, "normalize_observations": True}),
        (f"{__name__}:Parts", {"lstm_units": 3}),
    ],
)
def test_the_two_collectors_give_the_same_rollout_from_the_same_noise(env, options):
    found = {}
    for execution in ("fast", "plain"):
        sizes = {"num_envs": 4, "rollout_steps": 24, "minibatches": 2, "hidden_units": [4]}
        loop = trainer_of("ppo", env=env, execution=execution, **sizes, **options).loop
        weights = found.setdefault("weights", loop.agent.model.get_weights())
        loop.agent.model.set_weights(weights)
        episodes = []
        run = types.SimpleNamespace(stop_signal=0, agent_steps=0, alive=lambda: True)
        run.record_game = lambda game, worker, agent_steps=None, run=run, episodes=episodes: episodes.append(
            (*game, worker, agent_steps or run.agent_steps)
        )
        found[type(loop.collector)] = [loop.collect(run), loop.collect(run), np.array(episodes)]
    assert len(episodes) > 8
    for ours, theirs in zip(
        *(tf.nest.flatten(found[kind]) for kind in (TensorCollector, Collector)), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)


@pytest.mark.extended
def test_a_signal_is_answered_after_one_rollout_and_the_run_continues_bit_for_bit(tmp_path):
    @dataclasses.dataclass
    class Interrupt(tf2rl_ports.Callback):
        heard: int = 0

        def on_episode(self, run, episode):
            self.heard += 1
            if self.heard == 3:
                os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(tf2rl_ports.Interrupted):
        train(tmp_path / "parts", 100, callbacks=[Interrupt()])
    assert int(rows(tmp_path / "parts")[-1]["agent_steps"]) <= 30
    whole = train(tmp_path / "whole", 100)
    continued = train(tmp_path / "parts", 100, callbacks=[Interrupt()])
    assert_same_state(saved(continued), saved(whole))
    assert rows(continued) == rows(whole) and record(whole)["environment"]["id"] == "Corridor"
    assert max(int(row["length"]) for row in rows(whole)) == 6


def test_an_off_policy_port_plays_it_as_a_gymnasium_environment(tmp_path):
    run = train(tmp_path, 60, Corridor(), "dqn", "plain")
    assert max(tf2rl_ports.evaluate(run, episodes=3).lengths) <= 6


@pytest.mark.extended
def test_an_agent_that_acts_in_python_takes_the_ordinary_collector(tmp_path, caplog):
    class Rightwards(PPO):
        def act(self, observation, rng=None):
            return 1

    with caplog.at_level(logging.INFO):
        run = train(tmp_path, 20, agent=Rightwards)
    assert "Rightwards acts in Python" in caplog.text
    assert {row["length"] for row in rows(run)} <= {"3", "4"}


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Growing, r"test_training.py\", line \d+\) must keep the state's shapes"),
        (
            InPython,
            f'XLA cannot compile InPython.*PyFunc.*py", line {InPython.step.__code__.co_firstlineno + 1}',
        ),
    ],
)
def test_an_unfit_environment_is_refused_with_its_line(env, message, tmp_path):
    with pytest.raises(tf2rl_ports.BadInput, match=message):
        train(tmp_path / "run", 20, env)
    assert not (tmp_path / "run").exists()
