"""Learning ahead gives the run of the plain loop, and gives way to signals and callbacks."""

import os
import signal

import numpy as np
import pytest
import tensorflow as tf

import tf2rl_ports
from tests.all_ports.test_stored_runs import flat_weights
from tests.all_ports.tiny import tiny
from tests.support import assert_same_run, checkpoint_steps, rows, saved, tags, untimed
from tf2rl_ports.agents import DQN
from tf2rl_ports.loops.ahead import LearningAhead
from tf2rl_ports.loops.off_policy import OffPolicyLoop

DQN_VALUES = {"hot_start": 50, "sync_freq": 70, "eval_interval": 90, "memory_size": 300, "decay_steps": 100}
ON_SCREENS = {"train_freq": 4, "sync_freq": 30, "memory_size": 60, "batch_size": 2, "eval_interval": None}


class Shrunk(DQN):
    penalty = 0.1

    def loss(self, batch):
        losses, metrics = super().loss(batch)
        size = tf.reduce_sum(tf.square(self.model(batch.observation, training=True)), axis=1)
        return losses + self.penalty * size, {**metrics, "penalty": self.penalty}


class DecayPenalty(tf2rl_ports.Callback):
    def on_episode(self, run, episode):
        run.agent.penalty *= 0.9


@pytest.fixture
def ahead(monkeypatch):
    """For each update that is taken from the learner's thread, how many further ones were under way."""
    found, take = [], LearningAhead.take

    def take_and_note(self, now):
        metrics = take(self, now)
        found.append(self._waiting)
        return metrics

    monkeypatch.setattr(LearningAhead, "take", take_and_note)
    return found


@pytest.mark.parametrize(
    ("preset", "values", "options"),
    [
        ("dqn/cartpole_corrected", {**DQN_VALUES, "normalize_observations": True}, {}),
        ("dqn/pong_corrected", {**ON_SCREENS, "decay_steps": 50, "num_eval_episodes": 0}, {}),
        ("ddpg/pendulum_corrected", {"max_episode_steps": 40, "eval_interval": 90, "memory_size": 300}, {}),
        ("dqn/cartpole", DQN_VALUES, {"agent": Shrunk, "callbacks": [DecayPenalty()]}),
    ],
    ids=["dense", "convolutional", "ddpg", "subclass"],
)
def test_it_gives_the_plain_loops_run(preset, values, options, ahead, tmp_path):
    fast, plain = (
        tf2rl_ports.train(
            preset, out=tmp_path / mode, steps=250, bindings=tiny(preset, execution=mode, **values), **options
        )
        for mode in ("fast", "plain")
    )
    assert len(ahead) == fast.updates == plain.updates and max(ahead) > 2
    np.testing.assert_allclose(flat_weights(fast), flat_weights(plain), atol=1e-5)
    ours, theirs = (saved(run, "state") for run in (fast, plain))
    assert ours["loop"]["replay_rng"] == theirs["loop"]["replay_rng"]
    for one, other in zip(*(each["agent"]["training_variables"] for each in (ours, theirs)), strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-3, atol=1e-5)
    assert [row["agent_steps"] for row in rows(fast, "evals.csv")] == [
        row["agent_steps"] for row in rows(plain, "evals.csv")
    ]
    ours, theirs = (untimed(tags(run)) for run in (fast, plain))
    assert ours.keys() == theirs.keys()
    for tag in ours:
        np.testing.assert_allclose(ours[tag], theirs[tag], rtol=1e-3, atol=1e-5, err_msg=tag)


@pytest.mark.extended
def test_signals_and_callbacks_are_served_on_time_and_change_nothing(ahead, tmp_path, monkeypatch):
    def train(out, **options):
        bindings = ["dqn.hot_start = 3000", "dqn.batch_size = 2", "dqn.eval_interval = None"]
        return tf2rl_ports.train("dqn/cartpole", out=tmp_path / out, steps=3200, bindings=bindings, **options)

    whole, signalled, play = train("whole"), [], OffPolicyLoop.play

    def play_and_signal(loop, run, action):
        if ahead and ahead[-1] > 5 and not signalled:
            signalled.append(run.agent_steps)
            os.kill(os.getpid(), signal.SIGINT)
        return play(loop, run, action)

    ahead.clear()
    monkeypatch.setattr(OffPolicyLoop, "play", play_and_signal)
    with pytest.raises(KeyboardInterrupt):
        train("parts")
    assert checkpoint_steps(tmp_path / "parts") == signalled[0] + 1 and ahead[-1] >= 5

    class OnTime(tf2rl_ports.Callback):
        def on_episode(self, run, episode):
            assert run.agent_steps == episode.agent_steps

    assert_same_run(train("parts", callbacks=[OnTime()]), whole)


class ReadsTheStep(DQN):
    def loss(self, batch):
        losses, metrics = super().loss(batch)
        return losses, {**metrics, "step": self.agent_steps}


class KeepsDetails(DQN):
    details = ("q",)


@pytest.mark.parametrize("agent", [ReadsTheStep, KeepsDetails])
def test_it_keeps_away_from_an_agent_that_needs_each_update_in_its_time(agent, ahead, tmp_path):
    bindings = tiny("dqn", execution="fast", num_eval_episodes=0)
    run = tf2rl_ports.train("dqn/cartpole", out=tmp_path, steps=40, agent=agent, bindings=bindings)
    assert run.updates and not ahead
    assert all(step == value for step, value in tags(run).get("step", ()))
