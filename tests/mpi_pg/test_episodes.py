import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.environments import registered
from tests.support import settings_of, trainer_of
from tf2rl_ports.envs.make import protocol_of
from tf2rl_ports.ports.mpi_pg.loop import Sampler
from tf2rl_ports.ports.mpi_pg.port import MpiPgPort
from tf2rl_ports.ports.mpi_pg.settings import small_grey_frame
from tf2rl_ports.rl.returns import lambda_returns

numbers, fractions = st.floats(-100, 100), st.floats(0, 1)


@given(st.lists(st.tuples(numbers, numbers), min_size=1, max_size=12), numbers, fractions, fractions)
def test_gae_is_the_weighted_mean_of_n_step_advantages(steps, bootstrap, gamma, gae_lambda):
    rewards, values = zip(*steps, strict=True)
    all_values, expected = [*values, bootstrap], []
    for t in range(len(steps)):
        left = len(steps) - t
        n_step = [
            sum(gamma**k * rewards[t + k] for k in range(n)) + gamma**n * all_values[t + n] - values[t]
            for n in range(1, left + 1)
        ]
        shares = [(1 - gae_lambda) * gae_lambda**k for k in range(left - 1)] + [gae_lambda ** (left - 1)]
        expected.append(np.dot(shares, n_step))
    actual = lambda_returns(rewards, gamma, values, bootstrap, gae_lambda) - values
    np.testing.assert_allclose(actual, expected, atol=1e-9)


def fair_coin(observations, memory):
    """Its value is 8 times the observation's first number."""
    return np.zeros((len(observations), 2)), 8 * observations[:, 0], memory


def epochs_of(count, rank=0, **values):
    settings = settings_of("mpi_pg/cartpole", hidden_units=1, **values)
    agent = trainer_of("mpi_pg/cartpole", hidden_units=1, **{**values, "workers": 1}).agent
    agent.forward = fair_coin
    sampler = Sampler(settings, rank, lambda: MpiPgPort().make_env(settings), agent)
    sampler.open({}, lambda: None)
    epochs = [sampler.play(epoch, lambda: None) for epoch in range(count)]
    return [{each.env_index: (agent.steps_of(*each[1:6]), each.games) for each in epoch} for epoch in epochs]


@pytest.mark.parametrize(
    ("length", "values", "advantages", "targets"),
    [
        (9, {}, [3.25, -7], [1, 1]),
        (9, {"timeout_is_terminal": False, "value_target": "lambda_return"}, [5.25, 1], [5.25, 9]),
        (9, {"timeout_is_terminal": False, "value_target": "return"}, [5.25, 1], [5.5, 9]),
        (2, {"timeout_is_terminal": False, "value_target": "return"}, [3.25, -7], [1.5, 1]),
    ],
)
def test_targets_of_an_episode_cut_after_two_steps(length, values, advantages, targets):
    env = registered(lengths=[length])
    (epoch,) = epochs_of(1, env_name=env, max_steps=2, gamma=0.5, gae_lambda=0.5, **values)
    steps, games = epoch[0]
    assert steps.observation.tolist() == [[0, 0], [1, 0]]
    assert (steps.advantage.tolist(), steps.value_target.tolist(), games) == (advantages, targets, [(2, 2)])


def test_an_environment_plays_the_same_episodes_on_any_rank_and_no_two_are_alike():
    alone = epochs_of(2, episodes_per_epoch=6)
    shared = epochs_of(2, rank=1, workers=3, episodes_per_epoch=6)
    for whole, share in zip(alone, shared, strict=True):
        assert share.keys() == {1, 4}
        for index, episode in share.items():
            np.testing.assert_equal(episode, whole[index])
    episodes = [steps for epoch in alone for steps, _ in epoch.values()]
    assert len({steps.observation[0].tobytes() for steps in episodes}) == 12
    assert len({steps.action.tobytes() for steps in episodes}) == 12


@pytest.mark.parametrize(("grey_as", "grey"), [("bgr", 23), ("rgb", 60)])
def test_the_original_weighs_red_as_blue(grey_as, grey):
    red = np.tile(np.array([200, 0, 0], np.uint8), (210, 160, 1))
    np.testing.assert_array_equal(small_grey_frame(red, (84, 42), grey_as), np.full((84, 42), grey))


@pytest.mark.parametrize(("preset", "depth"), [("breakout", 1), ("breakout_corrected", 4)])
def test_breakout_is_played_as_gyms_v0(preset, depth):
    env = MpiPgPort().make_env(settings_of(f"mpi_pg/{preset}"))
    assert env.reset()[0].shape == (84, 84, depth)
    frames = [env.step(0) and env.unwrapped.ale.getEpisodeFrameNumber() for _ in range(80)]
    assert set(np.diff(frames)) == {2, 3, 4}
    protocol = protocol_of(env)
    assert (protocol["sticky_actions"], protocol["max_episode_steps"], env.action_space.n) == (0.25, 1000, 4)
