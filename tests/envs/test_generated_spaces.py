"""Whatever spaces gymnasium can make: a run trains, resumes, evaluates and exports, or is refused with advice."""

import copy
import re
import tempfile
from pathlib import Path

import gymnasium as gym
import hypothesis
import keras
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from hypothesis import strategies as st

import tf2rl_ports
from tests.envs.support import assert_export_acts_alike, batch_of, touch
from tests.support import assert_same_state, saved
from tf2rl_ports.envs.make import make_env
from tf2rl_ports.envs.player import Player
from tf2rl_ports.envs.reading import Handling
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import BadInput
from tf2rl_ports.rl import encoders, layers

counts, starts = st.integers(1, 4), st.integers(-3, 3)
shapes = st.sampled_from([(), (1,), (3,), (2, 3), (9, 7), (7, 7, 3), (2, 20, 18), (2, 6, 6, 3), (33, 40, 1)])
boxes = st.builds(
    lambda shape, kind: Box(*kind[:2], shape, kind[2]),
    shapes,
    st.sampled_from(
        [
            (0, 255, "u1"),
            (0, 1, "?"),
            (0, 9, "i8"),
            (-128, 127, "i1"),
            (0, 255, "f4"),
            (-np.inf, np.inf, "f8"),
        ]
    ),
)
choices = st.one_of(
    st.builds(lambda n, start: Discrete(n, start=start), counts, starts),
    st.builds(
        lambda nvec, start: MultiDiscrete(nvec, start=[start] * len(nvec)),
        st.lists(counts, min_size=1, max_size=3),
        starts,
    ),
    st.builds(MultiBinary, st.sampled_from([1, 3, (2, 2)])),
)


def nested(parts):
    keys = st.sampled_from(["a", "b", "c d", "0"])
    return st.recursive(
        parts,
        lambda inner: (
            st.builds(Dict, st.dictionaries(keys, inner, min_size=1, max_size=3))
            | st.builds(Tuple, st.lists(inner, min_size=1, max_size=3))
        ),
        max_leaves=4,
    )


observation_spaces = nested(boxes | choices) | st.builds(lambda part: Dict(seen=part, note=Text(4)), boxes)
controls = st.builds(
    Box,
    st.just(0.01),
    st.sampled_from([0.5, 7.3]),
    st.sampled_from([(), (2,), (2, 2)]),
    st.sampled_from(["f4", "f8"]),
)
action_spaces = nested(choices | controls)


class Sampled(gym.Env):
    """Shows samples of its space, and takes only actions of its own."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = copy.deepcopy((observation_space, action_space))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        self.steps += 1
        return self.observation_space.sample(), np.float32([1]), self.steps == 7, False, {}


@hypothesis.settings(max_examples=25)
@hypothesis.given(observation_spaces, st.booleans())
def test_any_observation_reaches_a_network_the_same_by_every_way(space, normalize):
    env = Sampled(space, Discrete(2))
    player = Player(make_env(env, handling=Handling(normalize_observations=normalize)), seed=0)
    given, stored = env.reset(seed=0)[0], Spaces.from_state(player.spaces.state())
    np.testing.assert_array_equal(
        np.asarray(stored.carry(given), stored.observation.dtype), player.observation
    )
    if reading := getattr(stored.observation, "reading", None):
        np.testing.assert_array_equal(encoders.pack_batch(batch_of([given]), reading), [player.observation])
    features = keras.Model(*layers.observation_input(stored.observation))(player.observation[None])
    assert features.dtype == "float32" and np.isfinite(features).all()


@pytest.mark.parametrize(
    ("port", "examples"),
    [
        *[pytest.param(port, 2, marks=pytest.mark.extended) for port in ("dqn", "paac")],
        *[
            pytest.param(port, 6, marks=pytest.mark.slow)
            for port in ("dqn", "ddpg", "a3c", "paac", "apex", "mpi_pg")
        ],
    ],
)
def test_a_run_trains_resumes_evaluates_and_exports(port, examples):
    @hypothesis.seed(f"{port} {examples}")
    @hypothesis.settings(max_examples=examples + 1, phases=[hypothesis.Phase.generate])
    @hypothesis.given(observation_spaces, action_spaces, st.booleans())
    def check(observation_space, action_space, normalize):
        hypothesis.assume(
            observation_space != Box(0, 255, (), "u1")
        )  # The simplest, which every port would get.
        with tempfile.TemporaryDirectory() as folder:
            whole_life(port, observation_space, action_space, normalize, Path(folder))

    check()


def whole_life(port, observation_space, action_space, normalize, folder, advised=()):
    def env():
        return Sampled(observation_space, action_space)

    bindings = [*advised, *(f"{port}.normalize_{kind} = {normalize}" for kind in ("observations", "rewards"))]
    bindings += ["ddpg.action_clip = 1", "ddpg.hot_start_range = 'unit'"] * (port == "ddpg")
    try:
        first = touch(port, env, folder / "run", *bindings, steps=40)
    except BadInput as refusal:
        assert not advised and not (folder / "run").exists()
        other, advice = re.search(r"Try (\w+)", str(refusal)), re.findall(r'-p "(.+)"', str(refusal))
        assert other or advice
        whole_life(
            other[1] if other else port, observation_space, action_space, normalize, folder, advice or [""]
        )
        return
    steps = first.agent_steps + 20
    assert touch(port, env, folder / "run", *bindings, steps=steps).updates > first.updates > 0
    if port in ("dqn", "paac"):
        touch(port, env, folder / "unbroken", *bindings, steps=steps)
        assert_same_state(saved(folder / "run"), saved(folder / "unbroken"))
    assert tf2rl_ports.evaluate(folder / "run", 1).returns == [7]
    assert_export_acts_alike(
        folder / "run", folder / "export", [env().reset(seed=seed)[0] for seed in range(3)]
    )
