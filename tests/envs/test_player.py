import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from tests.environments import Counter, Unrepeatable, registered
from tf2rl_ports.envs.make import DEFAULT_EPISODE_LIMIT, make_env, protocol_of
from tf2rl_ports.envs.player import Player


def advance(player, actions):
    outcomes = []
    for action in actions:
        outcomes.append(player.step(action))
        if any(outcomes[-1][2:]):
            outcomes.append(player.reset())
    return outcomes


@pytest.mark.parametrize("name", ["Pendulum-v1", "HalfCheetah-v4", "Ant-v4", "Humanoid-v5"])
def test_a_simulator_resumes_exactly_in_a_later_episode(name):
    if name != "Pendulum-v1":
        pytest.importorskip("mujoco")
    unbroken, resumed = (Player(make_env(name, max_episode_steps=60), seed) for seed in (1, 2))
    actions = np.random.default_rng(0).uniform(-1, 1, (250, unbroken.spaces.action_size))
    advance(unbroken, actions[:155])
    assert resumed.restore(unbroken.state())
    np.testing.assert_equal(advance(resumed, actions[155:]), advance(unbroken, actions[155:]))


class Curriculum(gym.Wrapper):
    """Each episode lasts a step longer than the one before."""

    level = 0

    def __init__(self, env, table=0):
        super().__init__(env)
        self.visits = dict.fromkeys(range(table), 0)

    def reset(self, **options):
        self.level, self.steps = self.level + 1, 0
        return self.env.reset(**options)

    def step(self, action):
        self.steps += 1
        self.visits[self.steps] = self.visits.get(self.steps, 0) + 1
        return self.env.step(action)[0], self.visits[self.steps], self.steps == self.level, False, {}


@pytest.mark.parametrize("table", [0, 200])
@pytest.mark.parametrize("as_instance", [False, True])
@pytest.mark.parametrize("steps", [0, 12, 30])
def test_a_wrappers_plain_attributes_survive_a_resume(steps, as_instance, table):
    def build():
        return Curriculum(gym.make("Pendulum-v1"), table)

    unbroken, resumed = (Player(make_env(build() if as_instance else build), seed) for seed in (1, 2))
    advance(unbroken, [[0]] * steps)
    assert resumed.restore(unbroken.state())
    np.testing.assert_equal(advance(resumed, [[1]] * 20), advance(unbroken, [[1]] * 20))


def test_an_unrepeatable_environment_starts_a_new_episode_and_says_so(notices):
    player = Player(Unrepeatable(), seed=0)
    advance(player, [0, 0])
    assert not player.restore(player.state())
    assert player.game_length == 0
    assert "Starting a new episode" in notices.text


def test_actions_reach_both_ends_of_uneven_bounds():
    env = Counter(action_space=Box(np.float32([0, -3]), np.float32([1, 5])))
    advance(Player(env, seed=0), [[-1, -1], [1, 1], [0, 0]])
    assert np.array(env.actions).tolist() == [[0, -3], [1, 5], [0.5, 1]]


def test_discrete_actions_need_not_start_at_zero():
    env = Counter(action_space=Discrete(3, start=-1))
    advance(Player(env, seed=0), [0, 2])
    assert env.actions == [-1, 1]


def test_float64_observations_become_float32():
    player = Player(Counter(observation_space=Box(-np.inf, np.inf, (2,), np.float64)), seed=0)
    assert player.step(0)[0].dtype == player.spaces.observation.dtype == np.float32


def test_a_time_limit_above_the_score_still_ends_the_game():
    player = Player(gym.wrappers.TimeLimit(make_env(registered(lengths=[99])), 3), seed=0)
    assert advance(player, [0] * 3)[-1] == [(3.0, 3)]
    assert len(player.state()["actions"]) == 0


def test_an_endless_episode_gets_a_limit():
    assert protocol_of(make_env("Counter-v0"))["max_episode_steps"] == DEFAULT_EPISODE_LIMIT
