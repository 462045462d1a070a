"""DQN and DDPG through `train`, for the faults that raise no error and only change the result."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box

import tf2rl_ports
from tests.environments import Unrepeatable, registered
from tests.support import (
    assert_same_run,
    assert_same_state,
    bindings_for,
    rows,
    saved,
    settings_of,
    tags,
    trainer_of,
)

ORIGINS_GIN = """
train_eval.env_name = "cartpole"
train_eval.num_frames = 150
train_eval.hot_start = 100
train_eval.network_type = "fast"
train_eval.loss_fn = @tf.losses.mean_squared_error
train_eval.optimizer = @tf.train.RMSPropOptimizer
train_eval.grad_clip_flg = None
train_eval.centered = True
"""


def dqn(out, steps=400, seed=1, preset="dqn/cartpole", **values):
    values = {
        "hot_start": 50,
        "sync_freq": 70,
        "eval_interval": 90,
        "memory_size": 300,
        "decay_steps": 200,
        "execution": "plain",
        **values,
    }
    return tf2rl_ports.train(preset, out=out, seed=seed, steps=steps, bindings=bindings_for("dqn", **values))


class Counters:
    agent_steps = 0


@pytest.mark.parametrize(("is_terminal", "discount"), [(True, 0.0), (False, 0.5)])
def test_a_time_limit_bootstraps_from_the_real_last_observation(is_terminal, discount):
    env = registered(lengths=[99], max_episode_steps=5)
    trainer, run = (
        trainer_of("dqn/origin", env_name=env, gamma=0.5, timeout_is_terminal=is_terminal),
        Counters(),
    )
    run.record_game = lambda game: None
    for _ in range(7):
        trainer.loop.play(run, 0)
    batch = trainer.loop.replay.gather(np.array([4, 5]))
    assert (batch.next_observation[0].tolist(), batch.observation[1].tolist()) == ([5, 0], [0, 1])
    assert batch.discount.tolist() == [discount, 0.5]


@pytest.mark.extended
def test_only_the_seed_decides_the_training(tmp_path):
    run, unevaluated = dqn(tmp_path / "a"), dqn(tmp_path / "b", eval_interval=None)
    assert len(rows(run, "evals.csv")) > len(rows(unevaluated, "evals.csv"))
    assert_same_state(saved(run), saved(unevaluated))
    assert rows(run) == rows(unevaluated) != rows(dqn(tmp_path / "c", seed=2))
    assert tf2rl_ports.evaluate(run, 3, seed=5).returns == tf2rl_ports.evaluate(run, 3, seed=5).returns
    assert set(tags(run)) == {
        *("Hyper-params", "eval/Score", "train/Eps", "train/reward", "train/exec_time", "train/MAR"),
        *("train/taken actions", "agent/loss_td_error", "agent/mean_td_target", "agent/mean_q_t"),
        *("agent/mean_q_tp1", "agent/mean_diff_q_tp1_q_t"),
    }


def test_the_measured_exploration_follows_the_schedule():
    trainer, run = trainer_of("dqn/origin", decay_steps=1000, eps_end=0.2), Counters()
    greedy = trainer.agent.act(trainer.loop.player.observation)
    for run.agent_steps, epsilon in [(0, 1.0), (500, 0.6), (5000, 0.2)]:
        other_actions = np.mean([trainer.loop.explore(run) != greedy for _ in range(3000)])
        assert 2 * other_actions == pytest.approx(epsilon, abs=0.05)


def test_the_measured_step_follows_the_rate():
    agent = trainer_of("dqn/origin", ["dqn.optimizer = @adam"], batch_size=1).agent
    state, bias = np.ones((1, 4)), agent.model.get_layer("pred").bias
    for rate in (1e-3, 1e-5):
        before = bias.numpy()[0]
        agent.learning_rate = rate
        agent.update((state, [0], [99.0], state, [0.0]))
        assert bias.numpy()[0] - before == pytest.approx(rate, rel=0.01)


def test_the_episodic_variant_with_boltzmann_and_soft_sync(tmp_path):
    values = {"preset": "dqn/cartpole_episodic", "policy_fn": "Boltzmann", "update_hard_or_soft": "soft"}
    run = dqn(tmp_path, steps=None, num_frames=333, **values)
    logged, learning = tags(run), [row for row in rows(run) if int(row["agent_steps"]) > 50]
    assert (run.agent_steps, run.updates) == (333, len(learning))
    assert [value for _, value in logged["episode_reward"]] == [float(row["return"]) - 2 for row in learning]
    assert {"episode_length", "DQN_main/loss", "DQN_main/var_q_value", "DQN_main/q_values_hist"} <= set(
        logged
    )


@pytest.mark.extended
def test_the_origins_gin_file_runs_unchanged(tmp_path):
    (tmp_path / "old.gin").write_text(ORIGINS_GIN)
    run = tf2rl_ports.train("dqn/origin", gin_file=tmp_path / "old.gin", log_dir=tmp_path)
    assert run.path == tmp_path / "dqn-old-seed123"
    assert {"dqn.centered = False", "dqn.env_name = 'CartPole-v0'"} <= set(
        (run.path / "config.gin").read_text().split("\n")
    )
    assert_same_run(run, tf2rl_ports.train(run.path / "config.gin", out=tmp_path / "again"))


@pytest.mark.parametrize("process", ["ou", "gaussian"])
def test_corrected_noise_is_centred_and_independent_per_dimension(process):
    env = registered(action_space=Box(np.float32([0, -3]), np.float32([1, 5])))
    trainer = trainer_of("ddpg/pendulum_corrected", env_name=env, random_process=process, hidden_units=[4, 4])
    noise = [np.zeros(2)]
    for _ in range(20000):
        noise.append(trainer.agent.noise(noise[-1], trainer.loop.explore_rng))
    noise = np.array(noise)
    assert np.abs(noise.mean(axis=0)).max() < 0.02
    assert abs(np.corrcoef(noise.T)[0, 1]) < 0.06


@pytest.mark.parametrize(("preset", "reach"), [("ddpg/pendulum", 4), ("ddpg/pendulum_corrected", 2)])
def test_only_the_original_scales_its_first_actions_twice(preset, reach):
    trainer = trainer_of(preset, hidden_units=[4, 4])
    sent = [trainer.loop.player.spaces.to_env(trainer.loop.random_action()) for _ in range(2000)]
    assert np.abs(sent).max() == pytest.approx(reach, rel=0.01)


@pytest.mark.extended
@pytest.mark.parametrize(
    ("target", "bindings"),
    [
        ("dqn/cartpole", ["dqn.network = @own_network", "own_network.dropout = 0.1"]),
        ("ddpg/pendulum", ["ddpg.actor_network = @own_network", "ddpg.critic_network = @own_critic"]),
    ],
)
def test_a_users_own_network_trains_resumes_and_loads(target, bindings, tmp_path):
    bindings = [
        "import tests.networks",
        *bindings,
        "block.units = 7",
        *bindings_for(Path(target).parent, hot_start=10, execution="plain", num_eval_episodes=1),
    ]
    for out, steps in (("whole", 40), ("parts", 20), ("parts", 40)):
        run = tf2rl_ports.train(target, out=tmp_path / out, steps=steps, bindings=bindings)
    assert_same_run(run, tmp_path / "whole")
    assert tf2rl_ports.load(run).model.weights[0].shape[1] == 7
    assert settings_of("dqn/origin").network is None


@pytest.mark.extended
def test_batch_normalisation_learns_its_statistics(tmp_path):
    bindings = bindings_for(
        "ddpg", batch_norm=True, hot_start=10, hidden_units=[4, 4], batch_size=8, execution="plain"
    )
    run = tf2rl_ports.train("ddpg/pendulum", out=tmp_path, steps=30, bindings=bindings)
    means = [weight.numpy() for weight in tf2rl_ports.load(run).model.weights if weight.name == "moving_mean"]
    assert len(means) == 3
    assert all(mean.any() for mean in means)


def test_an_unrepeatable_environment_continues_with_a_new_episode(tmp_path, notices):
    env = registered(Unrepeatable)
    for steps in (62, 70):
        run = dqn(tmp_path, steps, env_name=env)
    assert "Starting a new episode" in notices.text
    assert [row["agent_steps"] for row in rows(run)][-2:] == ["60", "67"]


def test_a_policy_that_never_fires_is_cut_off(tmp_path):
    bindings = ["deepmind_atari.fire_on_reset = False", "dqn.num_eval_episodes = 0", "dqn.memory_size = 9"]
    bindings += ["dqn.q_activation = 'relu'", "dqn.conv_filters = [1, 1]", "dqn.fc_units = 1"]
    trainer = trainer_of("dqn/breakout", bindings, eval_epsilon=0.0, eval_max_steps=100)
    for weight in trainer.policy.model.weights:
        weight.assign(0 * weight)
    result = trainer.port.evaluate(trainer.settings, trainer.policy, 2, 0, lambda env: None, False)
    assert (result.lengths, result.returns, result.cut_off) == ([100, 100], [0, 0], 2)
