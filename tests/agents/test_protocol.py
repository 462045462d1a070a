"""What a program that builds on the agents relies on, shown with DQN and DDPG."""

import traceback

import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf

import tf2rl_ports
from tests import odd_envs
from tests.support import assert_same_state, tags
from tf2rl_ports import Transitions, make_agent
from tf2rl_ports.agents import DDPG, DQN, RMSProp

QUICK = ["dqn.hot_start = 100", "dqn.batch_size = 16", "dqn.n_step = 1", "dqn.gamma = 0.5"]
QUICK += ["dqn.decay_steps = 200", "dqn.num_eval_episodes = 2", "dqn.memory_size = 1000"]
CUES = np.eye(2, dtype=np.float32)
BATCH = Transitions(CUES[[0, 0, 1, 1]], [0, 1, 0, 1], [1, 0, 0, 1], CUES[[0, 1, 0, 1]], [0.5] * 4)


class Conservative(DQN):
    def loss(self, batch):
        losses, metrics = super().loss(batch)
        q = self.model(batch.observation, training=True)
        gap = tf.reduce_logsumexp(q, axis=1) - tf.gather(q, batch.action, batch_dims=1)
        return losses + 0.5 * gap, {**metrics, "cql/gap": gap}


class StopWhenGood(tf2rl_ports.Callback):
    def on_evaluation(self, run, evaluation):
        run.log({"mine/score": evaluation.mean_return})
        if evaluation.mean_return > 9:
            run.stop()


def network(*layers, outputs=2):
    keras.utils.set_random_seed(0)
    return keras.Sequential([keras.Input((2,)), *layers, keras.layers.Dense(outputs)])


@pytest.mark.extended
def test_a_subclass_learns_logs_and_is_stopped_by_a_callback(tmp_path):
    options = {"out": tmp_path, "env": "tests.odd_envs:Plain-v0", "steps": 2000, "agent": Conservative}
    options["bindings"] = [*QUICK, "dqn.eval_interval = 200"]
    run = tf2rl_ports.train("dqn/cartpole_corrected", callbacks=[StopWhenGood()], **options)
    assert run.status == "finished" and run.agent_steps in (200, 400)
    logged = tags(run)
    assert logged["mine/score"][-1] == (run.agent_steps, 10)
    (_, loss), (_, td_loss), (_, gap) = (logged[tag][0] for tag in ("loss", "agent/loss_td_error", "cql/gap"))
    assert loss == pytest.approx(td_loss + 0.5 * gap) and gap > 0
    assert tf2rl_ports.train("dqn/cartpole_corrected", **options).agent_steps == run.agent_steps


@pytest.mark.parametrize(
    "build",
    [
        lambda model: DQN(model, keras.optimizers.AdamW(0.05), target_period=10),
        lambda model: DQN(
            model,
            RMSProp(model.trainable_variables, decay=0.9, epsilon=1e-6),
            learning_rate=0.02,
            target_period=10,
        ),
    ],
    ids=["keras", "tf1"],
)
def test_an_agent_built_by_hand_learns_values_and_goes_back_to_a_state(build):
    agent = build(network())
    for _ in range(300):
        metrics = agent.update(BATCH)
    assert all(type(value) is float for value in metrics.values()) and metrics["loss"] < 0.01
    np.testing.assert_allclose(agent.model(CUES), [[2, 1], [1, 2]], atol=0.1)
    assert [agent.act(cue) for cue in CUES] == [0, 1]

    state, first = agent.state(), [agent.update(BATCH) for _ in range(12)]
    agent.restore(state)
    assert [agent.update(BATCH) for _ in range(12)] == first


@pytest.mark.extended
def test_make_agent_follows_its_seed_explores_and_speaks_the_environments_units():
    env = gym.make("Pendulum-v1")
    small = ["ddpg.hidden_units = [8, 8]"]
    agent, same, other = (
        make_agent("ddpg/pendulum_corrected", env, seed=seed, bindings=small) for seed in (0, 0, 1)
    )
    assert isinstance(agent, DDPG)
    assert_same_state(agent.state(), same.state())
    assert not np.array_equal(agent.state()["weights"][0], other.state()["weights"][0])
    observation = env.reset(seed=0)[0]
    action = agent.act(observation)
    assert action == pytest.approx(2 * agent.model(observation[None]).numpy()[0], abs=1e-6)
    assert agent.act(observation, rng=np.random.default_rng(0)) != action
    metrics = agent.update(Transitions([observation], [action], [0], [observation], [0]))
    q = same.critic([observation[None], action[None] / 2]).numpy().item()
    assert metrics["q"] == pytest.approx(q, abs=1e-6)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_a_models_own_losses_count_once(reduction):
    def step_of(l2):
        model = network(keras.layers.Dense(3, kernel_regularizer=keras.regularizers.L2(l2)))
        model.weights[0].assign(np.ones((2, 3)))
        model.weights[2].assign(np.ones((3, 2)))
        loss = DQN(model, keras.optimizers.SGD(0.01), reduction=reduction, execution="eager").update(BATCH)[
            "loss"
        ]
        return np.array([loss, model.weights[0].numpy()[0, 0]])

    np.testing.assert_allclose(step_of(5.0) - step_of(0.0), [5.0 * 6, -0.01 * 2 * 5.0], rtol=1e-5)


def test_only_the_pass_that_is_trained_is_told_so():
    modes = []

    class Listening(keras.Layer):
        def call(self, inputs, training=False):
            modes.append(bool(training))
            return inputs

    agent = DQN(
        network(Listening()),
        keras.optimizers.SGD(),
        target=network(Listening()),
        double_q=True,
        execution="eager",
    )
    modes.clear()
    agent.act(CUES[0])
    agent.update(BATCH)
    assert modes == [False, False, False, True]


def test_eager_execution_shows_values_and_all_three_agree():
    seen = []

    class Watching(DQN):
        def loss(self, batch):
            seen.append(tf.executing_eagerly() and batch.reward.numpy().tolist())
            return super().loss(batch)

    losses = {}
    for execution in ("eager", "plain", "fast"):
        agent = make_agent(
            "dqn/cartpole_corrected", odd_envs.Cue(), agent=Watching, bindings=f"dqn.execution = {execution}"
        )
        losses[execution] = [agent.update(BATCH)["loss"] for _ in range(2)]
    assert seen == [[1, 0, 0, 1], [1, 0, 0, 1], False, False]
    assert losses["eager"] == pytest.approx(losses["plain"], rel=1e-5) == losses["fast"]


def test_code_that_xla_refuses_runs_without_it(notices):
    seen = []

    class Peeking(DQN):
        def loss(self, batch):
            tf.numpy_function(lambda reward: seen.append(reward.sum()), [batch.reward], [])
            return super().loss(batch)

    agent = Peeking(network(), keras.optimizers.SGD())
    agent.update(BATCH)
    assert (seen, agent.updates) == ([2], 1) and "XLA cannot compile" in notices.text


def test_mistakes_are_named_with_their_line():
    class Broken(DQN):
        def loss(self, batch):
            return batch.rewards, {}

    class Column(DQN):
        def loss(self, batch):
            return super().loss(batch)[0] + self.model(batch.observation)[:, :1], {}

    with pytest.raises(AttributeError) as raised:
        Broken(network(), keras.optimizers.SGD()).update(BATCH)
    assert "return batch.rewards, {}" in "".join(traceback.format_exception(raised.value))
    with pytest.raises(ValueError, match=r"one number for each row, not of shape \(4, 4\)"):
        Column(network(), keras.optimizers.SGD()).update(BATCH)
    with pytest.raises(ValueError, match="one row for each step"):
        DQN(network(), keras.optimizers.SGD()).update(BATCH._replace(reward=[1.0]))


def test_an_error_in_a_users_module_or_network_keeps_the_users_lines(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = "import gin\ndef width():\n    return 1 // 0\n@gin.configurable\ndef faulty(*sizes):\n    return width()\n"
    (tmp_path / "faulty_network.py").write_text(source)
    (tmp_path / "faulty_module.py").write_text("units = 1 // 0\n")
    with pytest.raises(tf2rl_ports.BadInput, match=r"(?s)line 6, in faulty.*line 3, in width"):
        make_agent("dqn", bindings=["import faulty_network", "dqn.network = @faulty"])
    with pytest.raises(tf2rl_ports.BadInput, match=r'faulty_module.py", line 1'):
        make_agent("dqn", bindings="import faulty_module")
