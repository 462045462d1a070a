import numpy as np
import pytest
from PIL import Image

from tests import odd_envs
from tests.envs.support import odd
from tf2rl_ports.envs.make import make_env
from tf2rl_ports.errors import BadInput
from tf2rl_ports.policy.video import as_rgb, filming, picture_of

GREY = np.full((6, 8, 3), 204, np.uint8)


@pytest.mark.parametrize(
    "frame",
    [
        GREY / 255,
        GREY.astype(np.float32),
        GREY.astype(np.int64),
        GREY.astype(np.uint16) * 257,
        GREY[..., 0],
        GREY[..., :1],
        np.dstack([GREY, GREY[..., 0]]),
        GREY.transpose(2, 0, 1),
        [0 * GREY, GREY],
        Image.fromarray(GREY),
    ],
    ids=[
        "unit",
        "floats",
        "integers",
        "16 bits",
        "grey",
        "one channel",
        "rgba",
        "channels first",
        "list",
        "pillow",
    ],
)
def test_any_kind_of_frame_gives_the_same_picture(frame):
    np.testing.assert_array_equal(as_rgb(frame), GREY, strict=True)


def filmed(env, path):
    with filming(path) as film:
        env.reset(seed=0)
        for _ in range(11):
            film(env)
    frames = pytest.importorskip("imageio_ffmpeg").read_frames(str(path))
    width, height = next(frames)["size"]
    return np.array([np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in frames])


@pytest.mark.parametrize("name", ["FloatFrames", "BlankUnderDummy"])
def test_a_video_shows_what_was_drawn(name, tmp_path, monkeypatch):
    pytest.importorskip("imageio_ffmpeg")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    frames = filmed(make_env(odd(name), render=True), tmp_path / "a.mp4")
    assert frames.shape == (11, 32, 48, 3)
    np.testing.assert_allclose(frames, 202, atol=5)


def test_tiny_frames_are_enlarged_and_later_ones_take_the_first_size(tmp_path):
    pytest.importorskip("imageio_ffmpeg")
    env, sides = odd_envs.Cue(), iter(range(10, 99))
    env.render = lambda: np.ones((next(sides), 10), bool)
    frames = filmed(env, tmp_path / "a.mp4")
    assert frames.shape == (11, 250, 250, 3) and frames.min() > 250


@pytest.mark.parametrize(
    ("render", "message"),
    [
        (lambda: {}["sprite"], r"(?s)KeyError: 'sprite'.*test_video.py\", line"),
        (lambda: "o.x", "and gave str"),
    ],
)
def test_a_failure_to_draw_is_the_users_own(render, message):
    env = odd_envs.Cue()
    env.render = render
    with pytest.raises(BadInput, match=message) as failure:
        picture_of(env)
    assert "MuJoCo" not in str(failure.value)
