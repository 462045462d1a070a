"""Many updates in one compiled call, since a call costs more than a small network's update."""

from typing import Any

import numpy as np
import tensorflow as tf

from tf2rl_ports.agents.base import Agent, Learn
from tf2rl_ports.rl.losses import stacked_means

_CHANGED_BY_LOOPS = ("updates", "agent_steps", "learning_rate", "latest", "last_noise")


def can_burst(agent: Agent, batch: Any) -> bool:
    """Whether nothing of a user's, in Python, comes between two of the agent's updates on batches like this."""
    if agent.devices.execution != "fast" or len(agent.devices) > 1:
        return False
    if agent.overrides("update", "update_with", "prepare", "prepared", "count_updates", "sync_target"):
        return False
    if type(agent).__module__.startswith("tf2rl_ports."):
        return True
    read = agent.execute.values_read(agent.learn, trial_prepare(agent, batch)[0], 0.0)
    return not any(name in read for name in _CHANGED_BY_LOOPS)


def trial_prepare(agent: Agent, batch: Any) -> tuple[Any, bool]:
    """A trial of `prepare`, and whether that drew from the agent's generator, which is put back."""
    generator = agent.rng.bit_generator
    before, prepared = generator.state, agent.prepared(batch)
    has_drawn, generator.state = generator.state != before, before
    return prepared, has_drawn


def burst(agent: Agent, batch: Any, selections: np.ndarray) -> dict[str, float]:
    """One update on each selection of the batch's rows, [K, B]. Returns the means over them all."""
    rates = np.full(len(selections), agent.learning_rate or 0.0)
    results = agent.execute(in_turn, agent.learn, agent.prepared(batch), selections, rates, len(rates))
    agent.count_updates(len(rates))
    ((names, rows),) = results.items()
    return dict(zip(names, rows.mean(axis=0).tolist(), strict=True))


def in_turn(
    learn: Learn, batch: Any, selections: tf.Tensor, rates: tf.Tensor, count: tf.Tensor
) -> dict[tuple[str, ...], tf.Tensor]:
    """The first `count` updates, as TensorFlow code. Under the metrics' names, a row for each update: their means,
    and then whatever `learn` gave as "weights"."""
    names: tuple[str, ...] = ()

    def update(rows: Any, rate: tf.Tensor) -> tf.Tensor:
        nonlocal names
        metrics = learn(rows, rate)
        names, means = stacked_means(metrics)
        return tf.concat([means, *metrics.get("weights", ())], axis=0)

    def step(index: tf.Tensor, results: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        rows = tf.nest.map_structure(lambda column: tf.gather(column, selections[index]), batch)
        return index + 1, results.write(index, update(rows, rates[index]))

    if selections.shape[0] == 1 and tf.nest.flatten(batch)[0].shape[0] == selections.shape[1]:
        results = update(batch, rates[0])[None]
    else:
        results = tf.TensorArray(tf.float32, selections.shape[0])
        results = tf.while_loop(lambda index, _: index < count, step, (0, results))[1].stack()
    return {names: results}


def mean_of(updates: list[dict[str, float]]) -> dict[str, float]:
    """Of each metric, over the updates that gave it."""
    if len(updates) == 1:
        return updates[0]
    names = dict.fromkeys(name for metrics in updates for name in metrics)
    return {name: float(np.mean([each[name] for each in updates if name in each])) for name in names}
