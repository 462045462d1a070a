"""Writes frames to an MP4 or GIF file, with no display."""

import contextlib
import os
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from tf2rl_ports.errors import BadInput, RunFailure, import_extra, logger, missing_extra
from tf2rl_ports.run.files import SIGNATURE, drafted, has_signature
from tf2rl_ports.user_code import users_error

_GIF_MAX_FRAMES = 3000
_GIF_MAX_FPS = 25
_TINY_SIDE, _ENLARGED_SIDE = 32, 256
_OPENGL_ADVICE = (
    "\nMuJoCo tasks need OpenGL: without a display, install libosmesa6 and set MUJOCO_GL=osmesa, or "
    "MUJOCO_GL=egl with a GPU."
)


def require_video(suffix: str) -> None:
    if suffix.lower() not in (".mp4", ".gif"):
        raise BadInput(f"A video's name must end in .mp4 or .gif, not {suffix!r}.")
    if suffix.lower() == ".mp4":
        import_extra("imageio_ffmpeg", "video", "An MP4 video")


def picture_of(env: gym.Env) -> np.ndarray:
    """What the environment shows now, as RGB bytes."""
    # Not "dummy", under which highway-env and others draw nothing.
    if os.environ.get("SDL_VIDEODRIVER", "dummy") == "dummy":
        os.environ["SDL_VIDEODRIVER"] = "offscreen"
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    try:
        frame: Any = env.render()
    except gym.error.DependencyNotInstalled as error:
        if "pygame" not in str(error):
            raise BadInput(f"The environment cannot be drawn: {error}") from error
        raise missing_extra("video", "Drawing this environment") from error
    except Exception as error:
        files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
        advice = _OPENGL_ADVICE if any(file.endswith("mujoco_rendering.py") for file in files) else ""
        raise BadInput(f"The environment cannot be drawn: {users_error(error)}{advice}") from error
    return as_rgb(frame)


def as_rgb(frame: Any) -> np.ndarray:
    """From grey, RGB or RGBA, with channels first or last, of any type; of a list of frames, the last."""
    match frame:
        case [*_, np.ndarray(ndim=3) as last]:
            frame = last
    image = np.asarray(frame.convert("RGB") if isinstance(frame, Image.Image) else frame)
    if image.ndim == 4 and len(image):
        image = image[-1]
    image = image[..., None] if image.ndim == 2 else image
    if image.ndim == 3 and image.shape[2] > 4:
        image = image.transpose(1, 2, 0)
    if image.ndim != 3 or image.shape[2] > 4 or not image.size or image.dtype.kind not in "biuf":
        gave = f"an array of shape {frame.shape}" if isinstance(frame, np.ndarray) else type(frame).__name__
        raise BadInput(
            f"The environment gives no picture: its render() must return an image, and gave {gave}. Build it "
            "with render_mode='rgb_array', or let its class take that argument."
        )
    image = image[..., :3] if image.shape[2] >= 3 else image[..., :1].repeat(3, axis=2)
    if image.dtype == np.uint8:
        return image
    values: np.ndarray = np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0)
    # Drawing overshoots its range a little at times.
    white = next((top for top in (1, 255) if values.max() <= 1.5 * top), 65_535)
    if values.min() < -0.25 * white:
        values = (values + white) / 2
    return np.rint(np.clip(values / white, 0, 1) * 255).astype(np.uint8)


@contextlib.contextmanager
def filming(path: Path | None) -> Iterator[Callable[[gym.Env], None] | None]:
    """Given a path, yields a function that adds a frame. The file appears when the block ends without an error."""
    if path is None:
        yield None
        return
    require_video(path.suffix)
    with drafted(path) as draft, contextlib.closing(_Video(draft)) as video:
        yield video.add
        video.finish()
    if video.frames_seen and video.all_black:
        logger.warning("Every frame that the environment drew for %s is black.", path)


class _Video:
    """A GIF is held in memory, so it is cut short."""

    def __init__(self, path: Path) -> None:
        self._path, self.all_black = path, True
        self._encoder: Any = None
        self._images: list[Image.Image] = []
        self.frames_seen, self._fps = 0, 30.0
        self._size: tuple[int, int] | None = None

    def finish(self) -> None:
        self.close()
        if self._images:
            first, *rest = self._images
            milliseconds = 1000 * self._gif_stride / self._fps
            options: dict[str, Any] = {"duration": milliseconds, "loop": 0, "comment": SIGNATURE}
            first.save(self._path, save_all=True, append_images=rest, **options)
        # A failure of ffmpeg's is not passed on. But it writes the signature last.
        if self.frames_seen and not has_signature(self._path):
            raise RunFailure("ffmpeg could not finish the video, as on a full disk.")

    def close(self) -> None:
        if self._encoder:
            self._encoder.close()

    def add(self, env: gym.Env) -> None:
        """Adds what the environment shows now."""
        self._fps = env.metadata.get("render_fps") or self._fps
        if self._path.suffix.lower() == ".mp4":
            self._encode(np.asarray(self._picture(env)))
        elif self.frames_seen % self._gif_stride == 0 and len(self._images) < _GIF_MAX_FRAMES:
            self._images.append(self._picture(env).quantize(method=Image.Quantize.FASTOCTREE))
        self.frames_seen += 1

    def _picture(self, env: gym.Env) -> Image.Image:
        """All have the size of the first, which is enlarged if it has a pixel for each cell of a grid."""
        image = Image.fromarray(picture_of(env))
        self.all_black = self.all_black and image.getbbox() is None
        if self._size is None:
            zoom = _ENLARGED_SIDE // max(image.size) if max(image.size) < _TINY_SIDE else 1
            self._size = (zoom * image.width, zoom * image.height)
        return image.resize(self._size, Image.Resampling.NEAREST)

    @property
    def _gif_stride(self) -> int:
        return int(np.ceil(self._fps / _GIF_MAX_FPS))

    def _encode(self, frame: np.ndarray) -> None:
        if self._encoder is None:
            ffmpeg = import_extra("imageio_ffmpeg", "video", "An MP4 video")
            self._encoder = ffmpeg.write_frames(
                str(self._path),
                frame.shape[1::-1],
                fps=self._fps,
                macro_block_size=2,
                ffmpeg_log_level="error",
                output_params=["-metadata", f"comment={SIGNATURE}"],
            )
            self._encoder.send(None)
        with contextlib.suppress(OSError, StopIteration):  # `finish` tells of it.
            self._encoder.send(np.ascontiguousarray(frame))
