"""`train PORT --env ID`, with no other setting but the run's length, learns."""

import gymnasium as gym
import numpy as np
import pytest

import tf2rl_ports
from tests.support import rows


class Cue(gym.Env):
    """Following the cue pays 3 and the other action 1, so clipped rewards teach nothing. Only a time limit ends it."""

    observation_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, continuous=False):
        self.action_space = gym.spaces.Box(-5, 5, (1,)) if continuous else gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._next_cue(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        if isinstance(self.action_space, gym.spaces.Box):
            reward = 3 - abs(float(action[0]) - 2 * self.cue) / 2
        else:
            reward = 3.0 if bool(action) == (self.cue > 0) else 1.0
        return self._next_cue(), reward, False, False, {}

    def _next_cue(self):
        self.cue = self.np_random.choice([-1, 1])
        return np.array([self.cue], np.float32)


gym.register("TimedCue-v0", Cue, max_episode_steps=10)
gym.register("TimedContinuousCue-v0", Cue, max_episode_steps=10, kwargs={"continuous": True})


@pytest.mark.extended
@pytest.mark.parametrize(
    ("port", "steps"),
    [
        ("dqn", 3000),
        ("paac", 16_000),
        ("a3c", 10_000),
        pytest.param("ppo", 20_000, marks=pytest.mark.slow),
        pytest.param("sac", 4000, marks=pytest.mark.slow),
        pytest.param("td3", 4000, marks=pytest.mark.slow),
        pytest.param("ddpg", 5000, marks=pytest.mark.slow),
        pytest.param("apex", 10_000, marks=pytest.mark.slow),
        pytest.param("mpi_pg", None, marks=pytest.mark.slow),
    ],
)
def test_a_ports_defaults_learn_a_small_game_and_evaluate_it(port, steps, tmp_path):
    env = f"{__name__}:Timed{'Continuous' if port in ('ddpg', 'sac', 'td3') else ''}Cue-v0"
    closing = rows(tf2rl_ports.train(port, env=env, out=tmp_path, steps=steps), "evals.csv")[-1]
    assert int(closing["episodes"]) == 10
    assert float(closing["mean_return"]) > 27  # of 30; chance is 20
