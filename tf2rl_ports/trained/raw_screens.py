"""An Atari pipeline's preprocessing in TensorFlow, for exports."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

from tf2rl_ports.envs.score import layers_of
from tf2rl_ports.envs.stages import FireOnReset, FrameStack


class RawScreens:
    """From the emulator's latest `count` screens, oldest first, to the stack that the agent saw."""

    def __init__(self, env: gym.Env, stack: FrameStack) -> None:
        assert stack.conversion
        self._conversion, self.protocol = stack.conversion, env.get_wrapper_attr("protocol")()
        self.frameskip = round(self.protocol["frames_per_step"])
        self.fires = any(isinstance(layer, FireOnReset) for layer in layers_of(env))
        self.screen_shape = env.get_wrapper_attr("ale").getScreenRGB().shape
        pooled = self.frameskip * np.arange(self._conversion.pooled_steps)
        pooled = np.arange(2) if self.protocol["emulator"]["max_pool"] else pooled
        ages = self.frameskip * np.arange(stack.depth)[::-1, None] + pooled
        self.count = int(ages.max()) + 1
        self._chosen = self.count - 1 - ages
        self._rows, self._columns = _matrices(self._conversion.resize, *self.screen_shape[:2])

    @classmethod
    def of(cls, env: gym.Env) -> "RawScreens | None":
        """None for a pipeline of the user's own."""
        stack = next((layer for layer in layers_of(env) if isinstance(layer, FrameStack)), None)
        return cls(env, stack) if stack and stack.conversion else None

    @property
    def spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([None, self.count, *self.screen_shape], tf.uint8, name="screens")

    def __call__(self, screens: tf.Tensor) -> tf.Tensor:
        conversion = self._conversion
        rgb = tf.cast(tf.gather(screens, self._chosen, axis=1), tf.float32)  # [B, depth, pooled, H, W, 3]
        rgb = rgb if conversion.pools_grey else tf.reduce_max(rgb, axis=2, keepdims=True)
        grey = tf.reduce_max(tf.reduce_sum(rgb * conversion.grey_weights, axis=-1), axis=2)
        if conversion.stretches:
            grey -= tf.reduce_min(grey, axis=(2, 3), keepdims=True)
            grey *= tf.math.divide_no_nan(255.0, tf.reduce_max(grey, axis=(2, 3), keepdims=True))
        frames = tf.matmul(self._rows, grey if conversion.truncates else tf.round(grey)) @ self._columns
        frames = tf.floor(frames) if conversion.truncates else tf.round(frames)
        black, white = conversion.levels
        frames = tf.round((frames - black) * (255 / (white - black)))
        return tf.transpose(tf.saturate_cast(frames, tf.uint8), (0, 2, 3, 1))

    def text(self) -> str:
        protocol = self.protocol
        fire = " Press FIRE (action 1) when a game or a life begins." if self.fires else ""
        return (
            f"act_on_screens takes, in the place of that stack, the emulator's latest {self.count} RGB screens, "
            f"oldest first, as uint8 [batch, {self.count}, {', '.join(map(str, self.screen_shape))}], and does the "
            "preprocessing itself. At a game's start, repeat the first screen. Make the game with "
            f"gymnasium.make({protocol['id']!r}, frameskip=1, "
            f"repeat_action_probability={protocol['sticky_actions']:g}), and play each action for "
            f"{self.frameskip} frames.{fire}"
        )


def _matrices(resize: Callable[[np.ndarray], np.ndarray], height: int, width: int) -> tuple[Any, Any]:
    """Such that `rows @ image @ columns` resizes an image."""
    lit_rows = (np.repeat(row[:, None], width, axis=1) for row in np.eye(height, dtype=np.float32))
    lit_columns = (np.repeat(column[None], height, axis=0) for column in np.eye(width, dtype=np.float32))
    rows = np.stack([resize(image)[:, 0] for image in lit_rows], axis=1)
    return rows, np.stack([resize(image)[0] for image in lit_columns])
