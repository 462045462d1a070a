"""Refuses networks and batches that cannot fit in memory, before they are allocated."""

import math
from typing import Any

import gymnasium as gym
import keras
from keras.src.backend.common import global_state

from tf2rl_ports.config import CommonSettings
from tf2rl_ports.errors import BadInput
from tf2rl_ports.run import memory
from tf2rl_ports.training.contract import Plan

MAX_NUMBERS_IN_A_WEIGHT = 2**29
"""2 GiB of float32, which is also the most that TensorFlow can put in a graph or a message."""

_BYTES_PER_OBSERVED_NUMBER = 10  # This observation and the next, each as bytes and as floats.
_BYTES_PER_ACTIVATION = 12  # Before the activation function, after it, and its gradient.


def require_room(port: Any, settings: CommonSettings, plan: Plan) -> None:
    """Call before Keras is seeded, since it builds the port's network once."""
    model, stored = _outline(port, settings, plan), " and the stored transitions" if plan.replay_bytes else ""
    if model:
        widths = [name for name in vars(settings) if name.endswith(("_units", "_filters", "_width"))]
        to_lower = f"the network's sizes ({', '.join(widths)})" if widths else "the network's sizes"
        largest = max(model.weights, key=lambda weight: math.prod(weight.shape), default=None)
        if largest is not None and math.prod(largest.shape) > MAX_NUMBERS_IN_A_WEIGHT:
            raise BadInput(
                f"{largest.path} would have {' x '.join(f'{size:,}' for size in largest.shape)} weights, and the "
                f"limit is {MAX_NUMBERS_IN_A_WEIGHT:,} in one array. Lower {to_lower}."
            )
        # One more copy than a checkpoint holds, for the gradients.
        weight_bytes = 4 * sum(math.prod(each.shape) for each in model.weights) * (plan.weight_copies + 1)
        memory.require(weight_bytes + plan.replay_bytes, f"The networks{stored}", to_lower)
    if plan.batch:
        rows, to_lower = plan.batch
        row_bytes = _BYTES_PER_OBSERVED_NUMBER * gym.spaces.flatdim(plan.spaces.observation)
        row_bytes += _BYTES_PER_ACTIVATION * _activations(model) if model else 0
        memory.require(rows * row_bytes + plan.replay_bytes, f"A batch of {rows:,}{stored}", to_lower)


def _outline(port: Any, settings: CommonSettings, plan: Plan) -> keras.Model | None:
    """The network, whose weights have shapes and no values. None if it cannot be built so: the real build tells why."""
    try:
        with keras.StatelessScope(initialize_variables=False):
            return port.network(settings, plan.spaces)
    except Exception:
        return None
    finally:
        # Or Keras would allocate them at the end of its next stateless scope.
        global_state.set_global_attribute("uninitialized_variables", [])


def _activations(layer: keras.Layer) -> int:
    """Numbers that the layers with weights compute for one row."""
    if isinstance(layer, keras.Model):
        return sum(map(_activations, layer.layers))
    if not layer.trainable_weights:
        return 0
    try:
        return sum(math.prod(filter(None, output.shape[1:])) for output in keras.tree.flatten(layer.output))
    except AttributeError:  # A layer of a subclassed model does not know its output.
        return sum(weight.shape[-1] for weight in layer.trainable_weights if len(weight.shape) > 1)
