import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from tests.support import settings_of
from tf2rl_ports.envs.make import protocol_of
from tf2rl_ports.envs.player import Player
from tf2rl_ports.ports.actor_critic.frames import origin_atari, origin_frame
from tf2rl_ports.training.registry import get_port


@pytest.mark.parametrize(("game", "stretch"), [("Qbert", True), ("BeamRider", True), ("Pong", False)])
def test_the_origins_pipeline_shows_the_frames_of_the_parity_vectors(game, stretch):
    env = origin_atari(game, (84, 60), 2, contrast_stretch=stretch)
    env.reset(seed=0)
    for action in np.random.default_rng(0).integers(env.action_space.n, size=120):
        frame = env.step(action)[0][..., -1]
        np.testing.assert_array_equal(frame, origin_frame(env.render(), (84, 60), stretch))


def test_the_corrected_pipeline_starts_at_random_and_resumes_in_mid_game():
    recipe = get_port("paac").env_factory(settings_of("paac/pong_corrected"))
    one, other = Player(recipe(), 1), Player(recipe(), 2)
    assert len({player.env.unwrapped.ale.getEpisodeFrameNumber() for player in (one, other)}) == 2
    assert protocol_of(one.env)["noop_max"] == 30
    for action in range(30):
        one.step(action % 6)
    assert other.restore(one.state())
    np.testing.assert_array_equal(other.step(2)[0], one.step(2)[0])


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped version")
def test_catch_is_a_gymnasium_environment():
    env = gym.make("tf2rl_ports/Catch-v0", render_mode="rgb_array")
    check_env(env, skip_render_check=True)
    assert env.render().shape == (252, 252, 3)


@pytest.mark.parametrize(("preset", "stale"), [("a3c/catch", True), ("a3c/catch_corrected", False)])
def test_catch_keeps_stale_frames_only_in_the_original_and_resumes(preset, stale):
    recipe = get_port("a3c").env_factory(settings_of(preset))
    one, other = Player(recipe(), 0), Player(recipe(), 1)
    last = [one.step(0)[0] for _ in range(11)][-1]
    one.reset()
    assert np.array_equal(one.observation[..., :3], last[..., 1:]) == stale
    assert other.restore(one.state())
