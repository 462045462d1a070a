import gymnasium as gym
import numpy as np
import pytest

from tf2rl_ports.envs.make import make_env, protocol_of
from tf2rl_ports.envs.names import canonical_name
from tf2rl_ports.envs.player import Player
from tf2rl_ports.envs.score import Scored
from tf2rl_ports.envs.stages import LifeEpisodes, deepmind_atari, playfield_atari, stack_depth
from tf2rl_ports.errors import BadInput


@pytest.mark.parametrize("name", ["Pong", "ALE/Pong-v5", "PongNoFrameskip-v4", "pongdeterministic-V4"])
def test_every_name_gives_four_frames_a_step_and_no_stickiness(name):
    player = Player(make_env(name), seed=0)
    ale = player.env.unwrapped.ale
    before = ale.getEpisodeFrameNumber()
    player.step(0)
    assert ale.getEpisodeFrameNumber() - before == protocol_of(player.env)["frames_per_step"] == 4
    assert ale.getFloat("repeat_action_probability") == protocol_of(player.env)["sticky_actions"] == 0


@pytest.mark.parametrize(
    ("given", "name", "says_so"),
    [
        ("Pendulum-v0", "Pendulum-v1", True),
        ("HalfCheetah-v2", "HalfCheetah-v4", True),
        ("PongNoFrameskip-v4", "Pong", True),
        ("cartpole-V1", "CartPole-v1", False),
        ("CartPole-v0", "CartPole-v0", False),
        ("spaceinvaders", "SpaceInvaders", False),
        ("Blackjack-v1", "Blackjack-v1", False),
    ],
)
def test_old_names_find_their_successors(given, name, says_so, notices):
    assert canonical_name(given) == name
    assert (name in notices.text) == says_so


def test_a_time_limit_does_not_make_the_replay_keep_whole_stacks():
    assert stack_depth(make_env("Pong", max_episode_steps=100)) == 4
    assert stack_depth(make_env("Pong", wrappers=[gym.wrappers.FlattenObservation])) == 0


class ThreeLives(gym.Env):
    """Pays 10 a step, and loses a life every 4 steps."""

    observation_space, action_space = gym.spaces.Box(0, 99, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, np.float32), {"lives": 3}

    def step(self, action):
        self.steps += 1
        return np.zeros(1, np.float32), 10.0, self.steps == 12, False, {"lives": 3 - self.steps // 4}


def test_the_score_is_the_raw_return_of_the_whole_game():
    player = Player(gym.wrappers.ClipReward(LifeEpisodes(Scored(ThreeLives())), -1, 1), seed=0)
    games, episodes = [], 0
    while not games:
        _, reward, terminated, _ = player.step(0)
        assert reward == 1
        if terminated:
            games, episodes = player.reset(), episodes + 1
    assert (episodes, [game.score for game in games]) == (3, [120])


def test_the_pipeline_matches_ale_pys_own_environment():
    import ale_py
    import cv2

    ours = deepmind_atari("Breakout", noop_max=0, life_episodes=False, fire_on_reset=False)
    theirs = ale_py.AtariEnv("breakout", frameskip=1, repeat_action_probability=0.0)
    ours.reset(seed=0), theirs.reset(seed=0)
    for action in np.random.default_rng(0).integers(4, size=60):
        screens = [theirs.step(action)[0] for _ in range(4)]
        grey = cv2.cvtColor(np.maximum(*screens[2:]), cv2.COLOR_RGB2GRAY)
        np.testing.assert_array_equal(
            ours.step(action)[0][..., -1], cv2.resize(grey, (84, 84), interpolation=3)
        )


@pytest.mark.parametrize("sticky", [0.0, 0.25])
@pytest.mark.extended
def test_a_game_resumes_exactly_from_fifty_points(sticky):
    unbroken, resumed = (Player(deepmind_atari("Breakout", sticky_actions=sticky), seed) for seed in (1, 2))
    rng, games = np.random.default_rng(0), []
    for _ in range(50):
        assert resumed.restore(unbroken.state())
        for action in rng.integers(4, size=8):
            ours, theirs = resumed.step(action), unbroken.step(action)
            np.testing.assert_equal(ours, theirs)
            if ours[2] or ours[3]:
                games += (ended := unbroken.reset())
                assert resumed.reset() == ended
    assert games


def test_the_playing_field_shows_only_the_paddles_and_the_ball():
    player = Player(playfield_atari("Pong", levels=(87, 150)), seed=0)
    frames = [player.step(0)[0][..., -1] for _ in range(15)]  # The ball is then in mid-field.
    assert frames[-1].shape == (44, 44) and 0 < np.count_nonzero(frames[-1]) < 50
    assert frames[-1][:, :8].any() and frames[-1][:, 8:36].any() and frames[-1][:, 36:].any()


@pytest.mark.parametrize("options", [{"levels": (9, 9)}, {"levels": (0, 256)}, {"rows": (34, 211)}])
def test_a_playing_field_that_cannot_be_is_refused(options):
    with pytest.raises(BadInput, match=f"playfield_atari.{next(iter(options))} must be"):
        playfield_atari("Pong", **options)


def test_each_point_ends_a_rally_and_the_whole_game_is_scored_and_resumed():
    player, resumed = (Player(playfield_atari("Pong", rally_episodes=True), seed) for seed in (0, 1))
    rallies, games = 0, []
    while not games:
        _, reward, terminated, _ = player.step(0)
        assert terminated == (reward != 0)
        if terminated:
            rallies, games = rallies + 1, player.reset()
            assert rallies != 2 or resumed.restore(player.state())
    assert (rallies, games[0].score) == (21, -21)
