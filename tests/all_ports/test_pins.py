"""A short run of each port under `plain` takes the actions, draws and weights that `pins.npz` holds.

To pin a new port, run: python -m tests.all_ports.test_pins PRESET. A pin is never recorded again.
"""

import sys
import tempfile
from pathlib import Path
from unittest import mock

import gin
import gymnasium as gym
import keras
import numpy as np
import pytest

import tests.conftest  # noqa: F401  (starts TensorFlow as the command does)
import tf2rl_ports
from tests.all_ports.tiny import ONE_THREAD, tiny
from tests.apex import stand_ins
from tests.support import rows, saved, trainer_of
from tf2rl_ports.ports.apex.actor import Actor
from tf2rl_ports.ports.apex.games import actors_env
from tf2rl_ports.ports.apex.messages import WeightVector
from tf2rl_ports.rl.seeds import stream

FILE = Path(__file__).with_name("pins.npz")
ACTIONS = []


@gin.configurable
class NoteActions(gym.Wrapper):
    def step(self, action):
        ACTIONS.extend(np.ravel(action).tolist())
        return self.env.step(action)


def generators_in(state):
    if isinstance(state, dict) and "bit_generator" in state:
        return [str(state["state"]["state"])]
    parts = state.values() if isinstance(state, dict) else state if isinstance(state, list) else ()
    return [each for part in parts for each in generators_in(part)]


def outcome_of_apex(preset):
    """One actor and the learner take turns in this thread."""
    bindings = [
        *stand_ins.tiny(seed=3, replay_ratio=3),
        f"import {__name__}",
        "apex.wrappers = [@NoteActions]",
    ]
    keras.utils.set_random_seed(3)
    learner, link, reports = trainer_of(preset, bindings).loop, stand_ins.RecordingConnection(), []
    link.weights = WeightVector(learner.agent).read
    env = actors_env(learner.settings, 0, learner.agent.spaces.action_size)
    actor = Actor(learner.settings, 0, [env], trainer_of(preset, bindings).agent, link)
    ACTIONS.clear()
    for _ in range(150):
        actor.step()
        while link.deliveries:
            reports += link.deliveries[0].reports
            learner.store(link.deliveries.pop(0))
        while learner.updates_owed >= 1:
            learner.update()
    assert learner.agent.updates > 50
    return {
        "actions": np.array(ACTIONS),
        "episodes": np.array([[each.score, each.episode_step] for each in reports]),
        "draws": np.array(generators_in([learner.state(), actor.envs[0].rng.bit_generator.state])),
        "weights": link.weights(),
    }


def outcome(preset, folder):
    port = preset.partition("/")[0]
    if port == "apex":
        return outcome_of_apex(preset)
    bindings = tiny(preset, **ONE_THREAD.get(port, {}))
    if port == "a3c":
        bindings.append("a3c.eval_episodes = 0")
    if port == "ppo":  # HalfCheetah magnifies the last bit, in which processors differ.
        bindings.append("ppo.env = 'Pendulum-v1'")
    if not port.startswith("nav_"):
        bindings += [f"import {__name__}", f"{port}.wrappers = [@NoteActions]"]
    ACTIONS.clear()
    # The pins hold the actions of evaluations too, but not those of the episodes that confirm a best.
    with mock.patch("tf2rl_ports.training.keeping.ENOUGH_EPISODES", 1):
        run = tf2rl_ports.train(preset, out=folder, seed=3, steps=150, bindings=bindings)
    return {
        "actions": np.array(ACTIONS),
        "episodes": np.array([[float(row["return"]), int(row["length"])] for row in rows(run)]),
        "draws": np.array(generators_in(saved(run, "state"))),
        "weights": np.concatenate([weight.ravel() for weight in saved(run)["weights"]]),
    }


def pinned():
    return dict(np.load(FILE)) if FILE.exists() else {}


@pytest.mark.parametrize("preset", sorted({key.partition(":")[0] for key in pinned()}))
def test_a_short_run_is_as_pinned(preset, tmp_path):
    ours, pins = outcome(preset, tmp_path), pinned()
    # A generator that was never drawn from is not saved.
    draws = [*ours.pop("draws"), *generators_in(stream(3, "agent").bit_generator.state)]
    for name, values in ours.items():
        np.testing.assert_allclose(values, pins[f"{preset}:{name}"], rtol=1e-4, atol=2e-5, err_msg=name)
    assert set(pins[f"{preset}:draws"]) <= set(draws)


if __name__ == "__main__":
    pins = pinned()
    for preset in sys.argv[1:]:
        assert f"{preset}:weights" not in pins
        with tempfile.TemporaryDirectory() as folder:
            pins |= {f"{preset}:{name}": values for name, values in outcome(preset, folder).items()}
    np.savez_compressed(FILE, **pins)
