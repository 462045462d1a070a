import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf

import tf2rl_ports
from tests.actor_critic.support import agent_for, train
from tests.odd_envs import Cue
from tests.support import assert_same_run, bindings_for, rows, saved
from tf2rl_ports import BadInput
from tf2rl_ports.agents import ActorCritic, Rollout
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.loops.collector import Collector
from tf2rl_ports.rl.heads import Memory

REMEMBER = {"env": "tests.odd_envs:Remember-v0", "lstm_units": 4, "t_max": 3}


@pytest.mark.parametrize(
    ("port", "threads"), [pytest.param("a3c", 1, marks=pytest.mark.extended), ("paac", 2)]
)
@pytest.mark.extended
def test_the_state_is_carried_cleared_and_saved(port, threads, tmp_path, monkeypatch):
    """Episodes have 5 steps and rollouts 3, so rollouts begin and end both within episodes and between them."""
    acted, learnt, memories, step, update = [], [], [], Collector._step, ActorCritic.update

    def note_step(collector, run):
        memories.append(collector.memory.any())
        return step(collector, run)

    def note_update(agent, batch):
        metrics = update(agent, batch)
        acted.extend(batch.value)
        learnt.extend(agent.latest["value"])
        return metrics

    monkeypatch.setattr(Collector, "_step", note_step)
    monkeypatch.setattr(ActorCritic, "update", note_update)
    values = {**REMEMBER, "n_threads": threads, "optimizer": "adam", "gae_lambda": 0.9}
    whole = train(port, tmp_path / "whole", steps=15 * threads, **values)
    assert memories == [False, True, True, True, True] * 3
    np.testing.assert_allclose(learnt, acted, atol=1e-6)
    state = saved(train(port, tmp_path / "parts", steps=3 * threads, **values), "state")["loop"]
    assert state.get("workers", [state])[0]["memory"].all()
    assert_same_run(whole, train(port, tmp_path / "parts", steps=15 * threads, **values))


@pytest.mark.parametrize(
    ("first", "reached"), [([0, 0, 0], [True, True, True]), ([0, 1, 0], [False, True, True])]
)
def test_gradients_go_back_through_the_rollout_as_far_as_the_episodes_start(first, reached):
    agent = agent_for("a3c", Spaces.of(Cue()), lstm_units=4, execution="eager")
    observations = tf.Variable(tf.ones((3, 2)))
    batch = Rollout(tf.convert_to_tensor(observations), tf.zeros(3, tf.int32), tf.ones(3), tf.ones((1, 8)))
    with tf.GradientTape() as tape:
        last_loss = agent.loss(
            batch._replace(observation=observations + 0, first=tf.constant(first, "float32"))
        )[0][-1]
    assert tape.gradient(last_loss, observations).numpy().any(axis=1).tolist() == reached


@pytest.mark.extended
def test_a_policy_remembers_until_reset_and_its_export_takes_the_state(tmp_path):
    run = train("paac", tmp_path / "run", steps=6, **{**REMEMBER, "env": "Pendulum-v1"})
    policy, exported = (
        tf2rl_ports.load(run),
        tf.saved_model.load(str(tf2rl_ports.export(run, tmp_path / "model"))),
    )
    observation, state = np.ones(3, np.float32), exported.initial_state(2)
    actions = [policy.act(observation) for _ in range(3)]
    assert len(np.unique(actions)) == 3
    for action in actions:
        theirs, state = exported.act(np.stack([observation, -observation]), state)
        np.testing.assert_allclose(theirs[0], action, atol=1e-6)
    policy.reset()
    assert policy.act(observation) == actions[0]


def test_it_is_keras_lstm_on_each_environments_rows():
    rng, ours, theirs = (
        np.random.default_rng(0),
        Memory(3),
        keras.layers.LSTM(3, return_sequences=True, return_state=True),
    )
    features, state = (rng.normal(size=shape).astype(np.float32) for shape in [(2, 4, 5), (2, 6)])
    outputs, last = ours(features.reshape(8, 5), state, np.zeros(8, np.float32))
    theirs.build(features.shape)
    theirs.set_weights(ours.get_weights())
    expected, *expected_last = theirs(features, initial_state=np.split(state, 2, axis=1))
    np.testing.assert_allclose(outputs, np.concatenate(expected), atol=1e-6)
    np.testing.assert_allclose(last, np.concatenate(expected_last, axis=1), atol=1e-6)


def test_devices_must_share_out_whole_environments(tmp_path):
    with pytest.raises(BadInput, match="multiple of 2"):
        train("paac", tmp_path, devices=2, n_threads=3, **REMEMBER)


@pytest.mark.slow
@pytest.mark.parametrize("port", ["paac", "a3c"])
def test_the_presets_learn_to_remember(port, tmp_path):
    bindings = bindings_for(port, lstm_units=32)
    run = tf2rl_ports.train(
        f"{port}/cartpole", out=tmp_path, env=REMEMBER["env"], steps=50_000, bindings=bindings
    )
    assert np.mean([float(row["return"]) for row in rows(run)[-500:]]) > 0.9
    assert tf2rl_ports.evaluate(run, episodes=50).mean_return > 0.9


def cartpole_without_velocities():
    space = gym.spaces.Box(-5, 5, (2,))
    return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda state: state[::2], space)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(("units", "lowest", "highest"), [(64, 400, 500), (0, 0, 100)])
def test_only_an_lstm_balances_without_velocities(units, lowest, highest, seed, tmp_path):
    bindings = bindings_for("paac", lstm_units=units, T_max=500_000, t_max=32, lr=5e-3, gae_lambda=0.95)
    bindings += ["paac.optimizer = @adam", "paac.eval_episodes = 0"]
    run = tf2rl_ports.train(
        "paac/cartpole", out=tmp_path, env=cartpole_without_velocities, seed=seed, bindings=bindings
    )
    result = tf2rl_ports.evaluate(run, episodes=20)
    print(result.summary())
    assert lowest <= result.mean_return <= highest
