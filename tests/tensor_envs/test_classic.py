"""The shipped tensor environments against their twins."""

import gymnasium as gym
import numpy as np
import pytest

from tf2rl_ports.envs.catch import Board
from tf2rl_ports.envs.make import make_env

CLASSIC = ("CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0")


@pytest.mark.parametrize("name", CLASSIC)
def test_each_step_is_gymnasiums_from_the_same_state(name):
    ours, twin = gym.make(f"Tensor/{name}"), gym.make(name)
    assert (ours.observation_space, ours.action_space) == (twin.observation_space, twin.action_space)
    assert ours.spec.max_episode_steps == twin.spec.max_episode_steps
    ours, twin, rng, endings = ours.unwrapped, twin.unwrapped, np.random.default_rng(0), set()
    reach = {
        "CartPole-v1": ([-2.5, -3, -0.22, -3], [2.5, 3, 0.22, 3]),
        "Pendulum-v1": ([-9, -8], [9, 8]),
        "Acrobot-v1": ([-3, -3, -6, -12], [3, 3, 6, 12]),
        "MountainCar-v0": ([-1.2, -0.07], [0.6, 0.07]),
    }[name]
    twin.action_space.seed(0)
    for _ in range(300):
        twin.reset(seed=0)
        state, action = rng.uniform(*reach).astype(np.float32), twin.action_space.sample()
        twin.state, ours.state_parts = state.astype(np.float64), [state[None]]
        (observation, reward, terminated), expected = ours.step(action)[:3], twin.step(action)
        np.testing.assert_allclose(observation, expected[0], rtol=1e-4, atol=1e-4)
        assert (reward, terminated) == (pytest.approx(expected[1], abs=1e-4), expected[2])
        endings.add(terminated)
    assert endings == ({False} if name == "Pendulum-v1" else {False, True})


@pytest.mark.parametrize("name", CLASSIC)
def test_episodes_start_where_gymnasiums_do(name):
    ours, twin = (
        np.array([env.reset(seed=seed)[0] for seed in range(300)])
        for env in (gym.make(f"Tensor/{name}"), gym.make(name))
    )
    for statistic in (np.min, np.max):
        assert (abs(statistic(ours, 0) - statistic(twin, 0)) <= 0.05 * np.ptp(twin, axis=0)).all()


def test_catch_follows_the_rules_of_its_board():
    ours, board, rng, rewards = (
        gym.make("Tensor/Catch-v0").unwrapped,
        Board(),
        np.random.default_rng(0),
        set(),
    )
    for seed in range(60):
        before, terminated = ours.reset(seed=seed)[0], False
        board._paddle, board._speed, board._column, board._row = ours.state_parts[0][0, :, 1].tolist()
        while not terminated:
            action = int(rng.integers(3))
            (observation, reward, terminated), expected = ours.step(action)[:3], board.step(action)
            np.testing.assert_array_equal(observation, np.dstack([before[..., 1], expected[0]]))
            assert (reward, terminated) == expected[1:3]
            before = observation
        rewards.add(reward)
    assert rewards == {0, 1}


@pytest.mark.parametrize("name", [*CLASSIC, "Catch-v0"])
def test_each_can_be_filmed(name):
    env = make_env(f"Tensor/{name}", render=True)
    env.reset(seed=0)
    assert env.render().dtype == np.uint8 and np.ptp(env.render()) > 0
