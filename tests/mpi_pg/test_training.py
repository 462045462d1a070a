"""Whole runs of one rank."""

import os
import signal

import gin
import keras
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import tf2rl_ports
from tests.environments import registered
from tests.support import assert_same_run, bindings_for, record, rows, tags
from tf2rl_ports import BadInput, Interrupted
from tf2rl_ports.agents.policy_gradient import PolicyGradient


def train(out, preset="cartpole", bindings=(), *, env=None, steps=None, **values):
    values = {
        "episodes_per_epoch": 2,
        "hidden_units": 4,
        "num_eval_episodes": 0,
        "execution": "plain",
        **values,
    }
    bindings = [*bindings, *bindings_for("mpi_pg", **values)]
    return tf2rl_ports.train(f"mpi_pg/{preset}", out=out, env=env, steps=steps, bindings=bindings)


def test_epochs_rows_and_the_origins_log(tmp_path):
    odd_spaces = {"action_space": Discrete(2, start=5), "observation_space": Box(0, 99, (2,), np.float64)}
    env = registered(lengths=(3, 5, 99), reward=2.0, **odd_spaces)
    run = train(tmp_path, env=env, epochs=4, report_interval=2, max_steps=7, num_eval_episodes=1)
    assert (run.updates, run.agent_steps) == (4, 36)
    assert [int(row["agent_steps"]) for row in rows(run)] == [3, 6, 11, 16, 23, 30, 33, 36]
    assert (
        tmp_path / "training.log"
    ).read_text() == "Epoch: 2, Avg Reward: 10.0\nEpoch: 4, Avg Reward: 6.0\n"
    assert tags(run)["train/avg_reward"] == [(6, 6), (16, 10), (30, 14), (36, 6)]
    assert [row["mean_return"] for row in rows(run, "evals.csv")] == ["6.0"]
    assert tf2rl_ports.load(run).act(np.zeros(2)) in (5, 6)


@pytest.mark.extended
def test_a_signal_during_the_update_drops_that_epoch_and_breakout_continues_exactly(tmp_path, monkeypatch):
    def breakout(name):
        small = ["plain_atari.size = [32, 32]"]
        return train(tmp_path / name, "breakout_corrected", small, steps=400, max_steps=60, chunk_size=32)

    def update(agent, *arguments):
        updates.append(agent)
        if len(updates) == 3:
            os.kill(os.getpid(), signal.SIGINT)
        return real_update(agent, *arguments)

    updates, real_update = [], PolicyGradient.update
    monkeypatch.setattr(PolicyGradient, "update", update)
    with pytest.raises(Interrupted):
        breakout("broken")
    assert (record(tmp_path / "broken")["saved_steps"], len(rows(tmp_path / "broken"))) == (240, 4)
    assert_same_run(breakout("broken"), breakout("unbroken"))


def test_continuous_actions_are_refused(tmp_path):
    with pytest.raises(BadInput, match="needs Discrete or"):
        train(tmp_path, env=registered(action_space=Box(-1, 1, (1,))))


@gin.configurable
def two_towers(observation_shape, actions):
    observation = keras.Input(observation_shape)
    return keras.Model(observation, [keras.layers.Dense(width)(observation) for width in (actions, 1)])


def test_a_users_network_trains_both_outputs(tmp_path):
    run = train(tmp_path, bindings=["mpi_pg.network = @two_towers"], epochs=1)
    _, policy_bias, _, value_bias = tf2rl_ports.load(run).model.get_weights()
    assert policy_bias.all() and value_bias.all()


def test_a_cue_game_is_learnt_by_ranks_that_act_in_numpy(tmp_path):
    sizes = {"episodes_per_epoch": 8, "epochs": 60, "hidden_units": 16, "chunk_size": 80}
    values = {"gamma": 0, "learning_rate": 0.01, "execution": "fast"}
    run = train(tmp_path, "cartpole_corrected", env="tests.odd_envs:Plain-v0", **sizes, **values)
    assert mean_return(run, run.agent_steps - 200, run.agent_steps) > 9


def mean_return(run, first_step, last_step):
    games = [row for row in rows(run) if first_step < int(row["agent_steps"]) <= last_step]
    return np.mean([float(row["return"]) for row in games])


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "steps"), [("cartpole", 120_000), ("cartpole_corrected", 60_000)])
def test_cartpole_is_learnt(tmp_path, preset, steps):
    run = tf2rl_ports.train(f"mpi_pg/{preset}", out=tmp_path, steps=steps)
    assert mean_return(run, steps - 20_000, steps) >= 150
