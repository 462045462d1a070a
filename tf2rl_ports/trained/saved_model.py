"""A policy as a SavedModel that takes the environment's own observations, and says what it expects."""

import pathlib
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

from tf2rl_ports.envs.reading import Observed, Path
from tf2rl_ports.trained.interface import Interface
from tf2rl_ports.trained.raw_screens import RawScreens


def write(interface: Interface, screens: RawScreens | None, folder: pathlib.Path) -> None:
    policy, module = interface.policy, tf.Module()
    space = policy.spaces.observation
    # Just the parts that are read; then the whole observation.
    specs = [_spec(interface, space, (), whole) for whole in (False, True)]
    wide = {
        interface.parts[path].name for path, field in interface.fields.items() if field.space.dtype == "f8"
    }
    if wide:  # A loaded function converts no array of float64.
        specs.append(
            tf.nest.map_structure(lambda each: _widened(each) if each.name in wide else each, specs[1])
        )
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

    module.act_on_screens, _ = _traced(
        interface, lambda given: on_the_stack(screens, given), [on_the_stack(lambda _: screens.spec, spec)]
    )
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
