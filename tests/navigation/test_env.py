import gymnasium as gym
import h5py
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from tests.navigation.scenes import SMALL_ROOM, small_room_with
from tf2rl_ports.errors import BadInput
from tf2rl_ports.ports.navigation.env import NavigationEnv
from tf2rl_ports.ports.navigation.pictures import GoalBeside
from tf2rl_ports.ports.navigation.scenes.graph import BACKWARD, FORWARD
from tf2rl_ports.ports.navigation.scenes.scene import read_scene

ENV_ID = "tf2rl_ports.ports.navigation:SceneNavigation-v0"


def test_the_registered_environment_keeps_gymnasiums_contract_and_renders():
    env = gym.make(ENV_ID, scene=SMALL_ROOM, goal=13, render_mode="rgb_array")
    check_env(env.unwrapped)
    _, info = env.reset(seed=0)
    with h5py.File(SMALL_ROOM) as file:
        np.testing.assert_array_equal(env.render(), file["observation"][info["state"]])


def test_environments_share_a_given_scene():
    scene = read_scene(SMALL_ROOM)
    assert gym.make(ENV_ID, scene=scene, goal=13).unwrapped.scene is scene


@pytest.mark.parametrize(("freeze", "frames"), [(True, [4, 4, 4, 0]), (False, [4, 4, 0, 0])])
def test_the_history_after_a_collision(freeze, frames):
    env = NavigationEnv(SMALL_ROOM, 13, freeze_history_on_collision=freeze)
    env.reset(options={"start": 4})
    env.step(BACKWARD)
    observation, reward, _, _, info = env.step(BACKWARD)
    assert (info["collided"], reward) == (True, -0.1)
    np.testing.assert_array_equal(observation["history"], env.scene.features[frames, 0].T)


def test_every_vector_of_a_state_is_drawn(tmp_path):
    features = np.arange(180.0).reshape(60, 3, 1) + np.zeros(2048)
    env = NavigationEnv(read_scene(small_room_with(tmp_path / "a.h5", resnet_feature=features), None), 13)
    seen = {env.reset(seed=seed, options={"start": 5})[0]["history"][0, 3] for seed in range(30)}
    assert seen == {15, 16, 17}


def test_misuse_is_an_error():
    env = NavigationEnv(SMALL_ROOM, 4)
    with pytest.raises(BadInput, match="cannot start in state 4"):
        env.reset(options={"start": 4})
    env.reset(options={"start": 0})
    with pytest.raises(BadInput, match="not -1"):
        env.step(-1)
    assert env.step(FORWARD)[1:3] == (10, True)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(FORWARD)


def test_the_video_shows_the_view_beside_the_goal(tmp_path):
    env = GoalBeside(NavigationEnv(small_room_with(tmp_path / "a.h5"), 13), "a-13")
    env.reset(options={"start": 0})
    env.step(FORWARD)
    frame = env.render()  # each view of this scene is the grey of its state's number
    assert (frame[150, 200, 0], frame[150, 600, 0]) == (4, 13)
