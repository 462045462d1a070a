"""Made-up observations with a network's outputs for them, which show whether another network computes the same."""

import contextlib
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from tf2rl_ports.envs.reading import Path, fields_of
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.rl import weights
from tf2rl_ports.rl.exploration import MASKED_BELOW
from tf2rl_ports.state import State

_OBSERVATIONS = 4
_TOLERANCE = 2e-3
"""Of the largest output. It allows for another device's rounding."""
_WIDE = 1e5
"""Bounds further apart than this stand for none."""


def take_probe(model: keras.Model, spaces: Spaces) -> State | None:
    """None for a network whose outputs are random."""
    # A layer that draws random numbers moves its seed, and saving must leave no trace in training.
    held = {id(weight) for weight in model.weights}
    seeds = [variable for variable in model.variables if id(variable) not in held]
    values, probe = weights.values_of(seeds), None
    with contextlib.suppress(Exception):  # Made-up observations must never cost a checkpoint.
        samples = [spaces.carry(nested(each)) for each in sample_parts(spaces.observation, _OBSERVATIONS)]
        batch = keras.tree.map_structure(lambda *parts: np.stack(parts), *samples)
        taken = {"observations": batch, "outputs": _outputs(model, batch)}
        probe = taken if passes(model, taken) else None
    weights.restore(seeds, values)
    return probe


def passes(model: keras.Model, probe: State, compared: int | None = None) -> bool:
    """Whether the model gives the probe's outputs, or the first so many of them."""
    return all(map(agree, _outputs(model, probe["observations"]), probe["outputs"][:compared]))


def agree(given: Any, wanted: Any, scale: Any = None) -> bool:
    """Up to rounding on that scale, which by default is the largest wanted value that is no mask."""
    given, wanted = np.ravel(given).astype(np.float64), np.ravel(wanted).astype(np.float64)
    if scale is None:
        scale = np.maximum(np.abs(wanted), np.abs(wanted[np.abs(wanted) < MASKED_BELOW]).max(initial=0.0))
    margin = _TOLERANCE * np.nan_to_num(scale, posinf=0.0)
    return given.shape == wanted.shape and np.allclose(given, wanted, rtol=0, atol=margin, equal_nan=True)


def sample_parts(space: Any, count: int) -> list[dict[Path, np.ndarray]]:
    """Random observations, the same each time."""
    rng, fields = np.random.default_rng(0), fields_of(space)
    return [{path: _sample(field.space, rng) for path, field in fields.items()} for _ in range(count)]


def nested(parts: Mapping[Path, Any]) -> Any:
    """An observation made of its parts. A dict with numbers for keys stands for a tuple."""
    if () in parts:
        return parts[()]
    keys = dict.fromkeys(path[0] for path in parts)
    return {key: nested({path[1:]: part for path, part in parts.items() if path[0] == key}) for key in keys}


def _sample(space: Any, rng: np.random.Generator) -> np.ndarray:
    low, high = (bound.astype(np.float64) for bound in Spaces(None, space).action_bounds)
    near_zero = np.clip(0, low, high) + rng.normal(size=low.shape)
    is_narrow = high - low < _WIDE
    spread = rng.uniform(np.where(is_narrow, low, 0), np.where(is_narrow, high, 0))
    values = np.clip(np.where(is_narrow, spread, near_zero), low, high).reshape(space.shape)
    return np.asarray(values if np.issubdtype(space.dtype, np.floating) else np.rint(values), space.dtype)


def _outputs(model: keras.Model, batch: Any) -> list[np.ndarray]:
    """Any further input, such as an LSTM's state, is zeros."""
    inputs = model.inputs[1:] if isinstance(model, keras.Function) and not isinstance(batch, dict) else []
    others = [np.zeros((len(batch), *each.shape[1:]), each.dtype) for each in inputs]
    return [np.asarray(each) for each in keras.tree.flatten(model([batch, *others] if others else batch))]
