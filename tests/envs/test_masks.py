"""A network may mask actions from a part of the observation, under every option."""

import gin
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

import tf2rl_ports
from tests.envs.support import assert_export_acts_alike, touch
from tests.envs.test_export import assert_files_act_alike
from tests.envs.test_generated_spaces import Sampled
from tests.support import tags
from tf2rl_ports.rl.distributions import distribution_for
from tf2rl_ports.rl.exploration import from_logits


class Board(Sampled):
    """It refuses an illegal move. After the last one, none is legal."""

    def __init__(self):
        super().__init__(Dict(legal=MultiBinary(4), state=Box(-1, 1, (3,))), Discrete(4))

    def reset(self, **options):
        return self.shown(super().reset(**options)[0]), {}

    def step(self, action):
        assert self.legal[action]
        observation, reward, terminated, truncated, info = super().step(action)
        return self.shown(observation, terminated), reward, terminated, truncated, info

    def shown(self, observation, is_over=False):
        self.legal = observation["legal"]
        self.legal[self.np_random.integers(4)] = 1
        self.legal *= not is_over
        return observation


@gin.configurable
def masked(shapes, num_actions, with_value=False):
    inputs = {name: keras.Input(shape, name=name) for name, shape in shapes.items()}
    hidden = keras.layers.Dense(64, "relu")(inputs["state"])
    scores = keras.ops.where(inputs["legal"] > 0, keras.layers.Dense(num_actions)(hidden), -np.inf)
    return keras.Model(inputs, [scores, keras.layers.Dense(1)(hidden)] if with_value else scores)


def train(port, folder, *settings):
    bindings = [
        f"{port}.{each}" for each in ("network = @masked", "normalize_observations = True", *settings)
    ]
    bindings += ["ppo.normalize_at = 'update'"] if port == "ppo" else []
    return touch(
        port, Board, folder, *bindings, f"masked.with_value = {port not in ('dqn', 'apex')}", steps=60
    )


def extended(*case):
    return pytest.param(case, marks=pytest.mark.extended)


@pytest.mark.parametrize(
    "case",
    [
        ("dqn", "double_q = True", "eval_epsilon = 0.5"),
        ("ppo", "entropy_coef = 0.1"),
        extended("dqn", "execution = 'fast'", "policy_fn = 'Boltzmann'", "double_q = False", "n_step = 3"),
        extended("dqn", "loop = 'episodic'"),
        extended("ppo", "execution = 'fast'", "entropy_coef = 0.1"),
        *map(extended, ("paac", "a3c", "mpi_pg", "apex")),
    ],
    ids=" ".join,
)
def test_no_illegal_move_is_played(case, tmp_path):
    run = train(case[0], tmp_path, *case[1:])
    assert run.updates and tf2rl_ports.evaluate(run, 3).returns == [7] * 3
    assert all(np.isfinite(values).all() for values in tags(run).values())


@pytest.mark.extended
def test_every_export_has_the_mask(tmp_path):
    run, seen = train("ppo", tmp_path / "run"), [Board().reset(seed=seed)[0] for seed in range(20)]
    actions = assert_export_acts_alike(run, tmp_path / "export", seen)
    assert all(each["legal"][action] for each, action in zip(seen, actions, strict=True))
    assert_files_act_alike([(run, seen, {"legal": ["legal"], "state_": ["state"]})], tmp_path)


@pytest.mark.parametrize(
    ("space", "logits", "action"),
    [
        (Discrete(3), [0, -np.inf, 0], 2),
        (MultiDiscrete([2, 2]), [0, 0, -np.inf, 0], [0, 1]),
        (MultiBinary(3), [0, -np.inf, np.inf], [1, 0, 1]),
    ],
)
def test_a_masked_choice_adds_nothing_to_entropy_or_gradient(space, logits, action):
    logits = tf.Variable([logits], dtype=tf.float32)
    with tf.GradientTape() as tape:
        log_probability, entropy = distribution_for(space).likelihood(logits, tf.constant([action]))
        total = log_probability + entropy
    np.testing.assert_allclose([-log_probability[0], entropy[0]], np.log(2), rtol=1e-6)
    np.testing.assert_allclose(np.abs(tape.gradient(total, logits)).max(), 0.5, rtol=1e-6)


def test_a_draw_that_rounds_to_either_end_chooses_no_masked_action():
    assert from_logits(np.float32([[-np.inf, 0, 1, -np.inf]] * 2), np.float32([[0], [1]])).tolist() == [1, 2]
