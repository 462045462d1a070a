"""A few observations with a network's outputs for them, which show later whether edited code still computes it."""

import contextlib
from typing import Any

import numpy as np
import tensorflow as tf

from tf2rl_ports.policy.compatibility import nested, sample_parts
from tf2rl_ports.policy.policy import Policy
from tf2rl_ports.rl import weights
from tf2rl_ports.state import State

_OBSERVATIONS = 4
_TOLERANCE = 2e-3
"""Of the largest output. It allows for another device's rounding."""


def take_probe(policy: Policy) -> State | None:
    """None for a network whose outputs are random, or that takes more than observations."""
    # A layer that draws random numbers moves its seed, and saving must leave no trace in training.
    held = {id(weight) for weight in policy.model.weights}
    seeds = [variable for variable in policy.model.variables if id(variable) not in held]
    values, probe = weights.values_of(seeds), None
    with contextlib.suppress(Exception):  # Made-up observations must never cost a checkpoint.
        each = map(policy.spaces.carry, map(nested, sample_parts(policy.spaces.observation, _OBSERVATIONS)))
        batch = tf.nest.map_structure(lambda *parts: np.stack(parts), *each)
        outputs = _outputs(policy, batch)
        if np.array_equal(outputs, _outputs(policy, batch)):
            probe = {"observations": batch, "outputs": outputs}
    weights.restore(seeds, values)
    return probe


def passes(policy: Policy, probe: State) -> bool:
    then, now = probe["outputs"], _outputs(policy, probe["observations"])
    largest = np.abs(then[np.isfinite(then)]).max(initial=0.0)
    return then.shape == now.shape and np.allclose(now, then, rtol=0, atol=_TOLERANCE * largest)


def _outputs(policy: Policy, batch: Any) -> np.ndarray:
    return np.concatenate([np.ravel(each) for each in tf.nest.flatten(policy.model(batch))]).astype(
        np.float32
    )
