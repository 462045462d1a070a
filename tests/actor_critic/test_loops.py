import ast
import threading

import gin
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

import tf2rl_ports
from tests.actor_critic.support import TINY_CONVOLUTIONS, train
from tests.environments import Counter, Faulty, registered
from tests.support import (
    assert_same_run,
    assert_same_state,
    record,
    rows,
    saved,
    tags,
    trainer_of,
)
from tf2rl_ports import RunFailure
from tf2rl_ports.agents import ActorCritic, RMSProp
from tf2rl_ports.compute.compiled import Compiled
from tf2rl_ports.loops.collector import Collector
from tf2rl_ports.ports.actor_critic.window import Window

PORTS = pytest.mark.parametrize("port", ["a3c", "paac"])


@PORTS
@pytest.mark.parametrize(("terminal", "returns"), [(True, [1.75, 1.5, 1]), (False, [2.125, 2.25, 2.5])])
def test_a_time_limit_bootstraps_from_the_real_last_observation(
    port, terminal, returns, tmp_path, monkeypatch
):
    seen, finish = [], Collector.rollout_of
    monkeypatch.setattr(Collector, "rollout_of", lambda *given: seen.append(finish(*given)) or seen[-1])
    values = {"env": "Counter-v0", "max_episode_steps": 3, "timeout_is_terminal": terminal, "gamma": 0.5}
    train(port, tmp_path, n_threads=1, steps=1, bindings=[f"{port}.network = @value_is_the_step"], **values)
    assert seen[0].returns[:3].tolist() == returns


@pytest.mark.extended
def test_paac_keeps_the_origins_logs_through_a_resume(tmp_path):
    values = {"env": "Catch", **TINY_CONVOLUTIONS, "eval_episodes": 1, "eval_interval": 40, "T_max": 80}
    whole = train("paac", tmp_path / "whole", **values)
    train("paac", tmp_path / "parts", steps=40, **values)
    parts = train("paac", tmp_path / "parts", **values)
    assert_same_run(whole, parts)
    assert tags(whole) == tags(parts)
    assert rows(whole, "scores.csv") == rows(parts, "scores.csv")
    assert [row["agent_steps"] for row in rows(whole, "evals.csv")] == ["8", "40", "80"]
    assert [step for step, _ in tags(whole)["Evaluation/Score"]] == [0, 1, 2]
    assert [step for step, _ in tags(whole)["CombinedLoss/PAACAgent/Loss"]] == [9]


def test_a3c_logs_under_the_origins_tags(tmp_path):
    logged = tags(train("a3c", tmp_path, steps=10, env="CartPole-v1", n_threads=1))
    assert {"CombinedLoss_1/Agent1/Loss", "CombinedLoss_1/Agent1/MaxAbsValue", "entropy"} <= logged.keys()


def test_no_thread_trains_on_while_another_compiles(tmp_path):
    values = {"env": "Counter-v0", "max_episode_steps": 4, "n_threads": 3, "execution": "plain"}
    assert {row["worker"] for row in rows(train("a3c", tmp_path, steps=40, **values))[:3]} == {"0", "1", "2"}


def test_on_atari_workers_take_turns_with_gradients_as_stale_as_free_threads(tmp_path, monkeypatch):
    copied_at, ages, threads = {}, [], set()
    synchronize, update = ActorCritic.synchronize, ActorCritic.update

    def noting_the_copy(agent):
        copied_at[agent] = agent.shared.updates
        synchronize(agent)

    def noting_its_age(agent, batch):
        ages.append(agent.shared.updates - copied_at[agent])
        threads.add(threading.current_thread())
        return update(agent, batch)

    monkeypatch.setattr(ActorCritic, "synchronize", noting_the_copy)
    monkeypatch.setattr(ActorCritic, "update", noting_its_age)
    monkeypatch.setattr("tf2rl_ports.ports.actor_critic.loop.core_count", lambda: 1)
    run = train("a3c", tmp_path, T_max=400, n_threads=6, execution="fast", **TINY_CONVOLUTIONS)
    assert len(threads) == 2
    assert min(worker["updates"] for worker in saved(run, "state")["loop"]["workers"]) > 0
    # While one worker holds a copy, the five others update, of which one may be under way.
    assert 3.5 < np.mean(ages[6:]) < 5.5


@pytest.mark.extended
def test_paac_learns_to_pull_two_levers(tmp_path):
    values = {
        "env": "tests.odd_envs:TwoLevers-v0",
        "T_max": 6000,
        "gamma": 0.5,
        "lr": 0.02,
        "hidden_units": [],
    }
    run = train("paac", tmp_path, value_loss="elementwise", rms_epsilon=1e-5, **values)
    assert np.mean([float(row["return"]) for row in rows(run)[-30:]]) > 9


@gin.configurable
class Watched(ActorCritic):
    """Always plays the last action, and notes what it learns from."""

    def __init__(self, *given, **options):
        super().__init__(*given, **options)
        self.actions, self.losses, self.offset = [], [], tf.Variable(1.0)
        self.own_optimizer = RMSProp([self.offset], decay=0.9, epsilon=1.0)

    def loss(self, batch):
        losses, metrics = super().loss(batch)
        self.losses.append(losses)
        return losses, {**metrics, "mine/offset": self.offset}

    def learn(self, batch, learning_rate):
        self.own_optimizer.apply([tf.constant(1.0)], 0.1)
        return super().learn(batch, learning_rate)

    def act(self, observation, rng=None):
        return max(super().act(observation, rng), 1)

    def update(self, batch):
        self.actions += batch.action.tolist()
        return super().update(batch)


@gin.configurable
class Keep(tf2rl_ports.Callback):
    agents = []  # noqa: RUF012

    def on_episode(self, run, episode):
        self.agents.append(run.agent)


@pytest.mark.parametrize(
    ("port", "execution"), [("a3c", "eager"), pytest.param("paac", "fast", marks=pytest.mark.extended)]
)
def test_a_subclass_acts_learns_logs_and_resumes(port, execution, tmp_path):
    values = {"env": "tests.odd_envs:Plain-v0", "n_threads": 1, "execution": execution}
    values["bindings"] = [f"{port}.agent = @Watched", f"{port}.callbacks = [@Keep()]"]
    whole = train(port, tmp_path / "whole", steps=20, **values)
    agent = Keep.agents[-1]
    assert agent.actions == [1] * 20
    assert agent.updates == whole.updates
    assert hasattr(agent.losses[-1], "numpy") == (execution == "eager")
    assert tags(whole)["mine/offset"][0][1] < 1
    train(port, tmp_path / "parts", steps=8, **values)
    assert_same_run(whole, train(port, tmp_path / "parts", steps=20, **values))


@gin.configurable
class StopAtOnce(tf2rl_ports.Callback):
    def on_evaluation(self, run, evaluation):
        run.stop()


@PORTS
def test_a_callback_stops_the_run_and_clipping_is_announced_once(port, tmp_path, notices):
    values = {"env": "tests.odd_envs:BigReward-v0", "eval_episodes": 1, "n_threads": 1}
    run = train(port, tmp_path, bindings=[f"{port}.callbacks = [@StopAtOnce()]"], **values)
    assert record(run)["status"] == "finished"
    assert rows(run, "evals.csv")[-1]["agent_steps"] == str(run.agent_steps)
    assert notices.text.count(f"{port}.reward_clip = 1.0") == 1


@pytest.mark.parametrize(("mix", "returns"), [(1, [2, 2, 7]), (0.5, [4, 2, 7]), (0, [6, 2, 7])])
def test_lambda_mixes_values_into_the_returns(mix, returns):
    collector = trainer_of("paac", gamma=0.5, gae_lambda=mix, execution="eager").loop.collector
    values, rewards, ended = np.array([[99, 10, 99]]), np.array([[1, 2, 3]]), np.array([[False, True, False]])
    zeros = np.zeros((1, 3), int)
    rollout = collector.rollout_of(
        zeros, zeros, values, rewards, ended, np.zeros((1, 3, 2)), zeros, np.array([8])
    )
    assert rollout.returns.tolist() == returns


@pytest.mark.extended
def test_sixteen_threads_count_every_step_share_their_code_and_keep_the_origins_files(tmp_path, monkeypatch):
    traced, build = [], Compiled.__init__
    monkeypatch.setattr(Compiled, "__init__", lambda *given, **more: traced.append(build(*given, **more)))
    values = {"env": registered(lengths=(3, 5)), "n_threads": 16, "T_max": 2000, "eval_episodes": 2}
    before = set(threading.enumerate())
    run = train("a3c", tmp_path, checkpoint_seconds=0.2, **values)
    assert set(threading.enumerate()) <= before
    assert len(traced) < 8
    state, episodes = saved(run, "state"), rows(run)
    unfinished = sum(worker["players"][0]["game_length"] for worker in state["loop"]["workers"])
    assert sum(int(row["length"]) for row in episodes) + unfinished == run.agent_steps >= 1999
    assert sum(worker["updates"] for worker in state["loop"]["workers"]) == record(run)["updates"]
    steps = [int(row["agent_steps"]) for row in episodes]
    assert steps == sorted(set(steps))
    assert len({row["worker"] for row in episodes}) > 1
    assert (tmp_path / "scores.csv").read_text().startswith("Episode,Score\n0,3.0\n")
    assert rows(run, "evals.csv")[-1]["agent_steps"] == str(run.agent_steps)
    written = ast.literal_eval((tmp_path / "hyper_parameters.txt").read_text())
    assert (written["T_max"], written["model"], written["log_dir"]) == (2000, "@a3cff", str(tmp_path))

    trainer = trainer_of("a3c/origin", t_max=4, hidden_units=[4], **values)
    trainer.restore(state)
    assert_same_state({**trainer.state(), "callbacks": {}}, state)


@PORTS
def test_a_reward_of_nan_fails_the_run_and_spares_the_last_checkpoint(port, tmp_path):
    env = registered(Faulty, fault="nan_reward", at_step=40)
    before = saved(train(port, tmp_path, env=env, steps=16))
    with pytest.raises(RunFailure, match="reward of nan"):
        train(port, tmp_path, env=env, steps=1000)
    assert record(tmp_path)["status"] == "failed"
    assert_same_state(saved(tmp_path), before)


@pytest.mark.parametrize(
    "space",
    [
        Discrete(3, start=-1),
        Box(0, 5, (2, 1)),
        MultiDiscrete([[2], [3]], start=[[1], [-1]]),
        pytest.param(MultiBinary([2, 2]), marks=pytest.mark.extended),
        pytest.param(Box(-1, 2, (2,), np.int8), marks=pytest.mark.extended),
    ],
    ids=str,
)
def test_actions_stay_in_their_space_and_the_export_picks_the_same(space, tmp_path):
    env = Counter(action_space=space)
    values = {"env": registered(lambda: env), "n_threads": 1, "initial_deviation": 5}
    run = train("a3c", tmp_path / "run", steps=40, **values)
    assert len(env.actions) >= 40
    assert all(space.contains(action) for action in env.actions)
    observations = np.random.default_rng(0).normal(size=(8, 2)).astype(np.float32)
    exported = tf.saved_model.load(str(tf2rl_ports.export(run, tmp_path / "model")))
    expected = list(map(tf2rl_ports.load(run).act, observations))
    np.testing.assert_allclose(exported.act(observations), expected, atol=1e-5)


def test_render_draws_every_worker(tmp_path, monkeypatch):
    pygame, shown, draw = pytest.importorskip("pygame"), [], Window.draw
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")

    def draw_and_look(window):
        draw(window)
        shown.append(pygame.surfarray.array3d(pygame.display.get_surface()))
        raise KeyboardInterrupt

    monkeypatch.setattr(Window, "draw", draw_and_look)
    with pytest.raises(KeyboardInterrupt):
        train("a3c", tmp_path, env="Catch", render=True, **TINY_CONVOLUTIONS)
    assert all(tile.max() == 255 for tile in np.split(shown[0], 2))


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize(
    ("preset", "goal"),
    [("a3c/cartpole", 400), ("paac/cartpole", 400), ("paac/pendulum", -400), ("a3c/catch_corrected", 0.8)],
)
def test_learns_on_two_of_three_seeds(preset, goal, tmp_path):
    means = []
    for seed in range(3):
        run = tf2rl_ports.train(preset, out=tmp_path / str(seed), seed=seed)
        last_tenth = [row for row in rows(run) if int(row["agent_steps"]) > 0.9 * run.agent_steps]
        means.append(np.mean([float(row["return"]) for row in last_tenth]))
    assert np.median(means) >= goal, means
