"""A policy as a SavedModel that takes the environment's own observations, and says what it expects."""

import pathlib
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

from tf2rl_ports.envs.reading import Observed, Path
from tf2rl_ports.envs.score import layers_of
from tf2rl_ports.envs.stages import FireOnReset, FrameStack
from tf2rl_ports.trained.interface import Interface


class RawScreens:
    """An Atari pipeline in TensorFlow: from the latest `count` screens, oldest first, to the stack that was seen."""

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


def write(interface: Interface, screens: RawScreens | None, folder: pathlib.Path) -> None:
    policy, module = interface.policy, tf.Module()
    space = policy.spaces.observation
    # Just the parts that are read; then the whole observation.
    specs = [_spec(interface, space, (), whole) for whole in (False, True)]
    fields = interface.fields.items()
    wide = {interface.parts[path].name for path, field in fields if field.space.dtype == "f8"}
    if wide:  # A loaded function converts no array of float64.
        widened = tf.nest.map_structure(lambda each: _widened(each) if each.name in wide else each, specs[1])
        specs.append(widened)
    if isinstance(space, Observed) and not space.reading.packs:
        specs.append(policy.signature(None))
    module.act, serving = _traced(interface, lambda observations: observations, specs)
    lines = [f"act {interface.text(specs[0])}"]
    for state in interface.state:
        size = state.shape[1]
        module.initial_state = tf.function(
            lambda batch_size, size=size: tf.zeros([batch_size, size]),
            [tf.TensorSpec([], tf.int32)],
            autograph=False,
        )
        lines.append(
            "It also takes a state, at first initial_state(batch_size), and gives (actions, next state)."
        )
    if screens:
        _add_screens(module, interface, screens, specs[0])
        lines.append(screens.text())
    module.expects = tf.Variable("\n".join(lines), trainable=False)
    tf.saved_model.save(module, str(folder), signatures=serving)
    (folder / "README.txt").write_bytes(module.expects.numpy() + b"\n")

    def loaded(inputs: dict[str, np.ndarray]) -> dict[str, Any]:
        count = len(next(iter(inputs.values())))
        given = tf.nest.map_structure(
            lambda each: inputs.get(each.name, tf.zeros([count, *each.shape[1:]], each.dtype)),
            [specs[0], *interface.state],
        )
        outputs = tf.nest.flatten(tf.saved_model.load(str(folder)).act(*given))
        return dict(zip(("actions", "next_state"), outputs, strict=False))

    interface.check(loaded)


def _traced(interface: Interface, prepare: Callable[[Any], Any], specs: Sequence[Any]) -> tuple[Any, Any]:
    """The function, and its trace for the first of `specs`."""

    def parts_of(observations: Any) -> dict[Path, tf.Tensor]:
        prepared = prepare(observations)
        return {path: _part_at(prepared, path) for path in interface.parts}

    def act_with_state(observations: Any, state: tf.Tensor) -> tuple[tf.Tensor, ...]:
        return tuple(interface.act(parts_of(observations), state).values())

    def act(observations: Any) -> tf.Tensor:
        return interface.act(parts_of(observations))["actions"]

    function = tf.function(act_with_state if interface.state else act, autograph=False)
    traces = [function.get_concrete_function(spec, *interface.state) for spec in specs]
    return function, traces[0]


def _add_screens(module: tf.Module, interface: Interface, screens: RawScreens, spec: Any) -> None:
    def on_the_stack(function: Callable[[Any], Any], given: Any) -> Any:
        """Ape-X may take the previous action beside it."""
        if isinstance(given, dict):
            return {**given, "observation": function(given["observation"])}
        return function(given)

    takes = on_the_stack(lambda _: screens.spec, spec)
    module.act_on_screens, _ = _traced(interface, lambda given: on_the_stack(screens, given), [takes])
    facts = {
        "game": screens.protocol["id"],
        "sticky_actions": screens.protocol["sticky_actions"],
        "screens": screens.count,
        "frameskip": screens.frameskip,
        "presses_fire": screens.fires,
    }
    if isinstance(spec, dict):
        facts["takes_previous_action"] = True
    for name, value in facts.items():
        setattr(module, name, tf.Variable(value, trainable=False))


def _spec(interface: Interface, space: Any, path: Path, whole: bool) -> Any:
    """A SavedModel's dicts have only strings for keys."""
    space = space.reading.source if isinstance(space, Observed) else space
    if isinstance(space, gym.spaces.Dict):
        read = {each[len(path)] for each in interface.parts if each[: len(path)] == path}
        keys = [key for key in space if whole or key in read]
        return {str(key): _spec(interface, space[key], (*path, key), whole) for key in keys}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(_spec(interface, part, (*path, index), whole) for index, part in enumerate(space.spaces))
    return interface.parts.get(path) or interface.new_spec(path, space)


def _widened(spec: tf.TensorSpec) -> tf.TensorSpec:
    return tf.TensorSpec(spec.shape, tf.float64, spec.name)


def _part_at(value: Any, path: Path) -> Any:
    for key in path:
        value = value[str(key) if isinstance(value, dict) else key]
    return value
