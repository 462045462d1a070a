"""Whatever the model, spaces and options: the agent, its restored copy, `load` and the export agree."""

import tempfile
from pathlib import Path

import hypothesis
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from hypothesis import strategies as st

import tf2rl_ports
from tests.all_ports.tiny import PRESETS, tiny
from tests.envs.models import KINDS, PARTS
from tests.envs.support import assert_export_acts_alike, touch
from tests.envs.test_generated_spaces import Sampled

OBSERVATIONS = [
    Box(-3, 3, (3,)),
    Box(0, 255, (2, 3), np.uint8),
    Dict(place=Box(-1, 1, (2,), np.float64), kind=Discrete(3, start=1), flags=MultiBinary(2)),
]
ACTIONS = {
    "dqn": [Discrete(3), Discrete(2, start=-1)],
    "ppo": [Discrete(3), MultiDiscrete([2, 3]), Box(-2, 5, (2,))],
    "td3": [Box(-2, 2, (2,))],
}
KERAS_OPTIONS = [
    None,
    {"loss_scale_factor": 64.0, "weight_decay": 0.1},
    {"use_ema": True, "ema_overwrite_frequency": 2},
    {"gradient_accumulation_steps": 2, "clipnorm": 1.0},
]


class Keep(tf2rl_ports.Callback):
    def on_end(self, run):
        self.agent = run.agent


@pytest.mark.parametrize(
    ("port", "examples"),
    [
        ("dqn", 2),
        *[pytest.param(port, 2, marks=pytest.mark.extended) for port in ("ppo", "td3")],
        *[pytest.param(port, 12, marks=pytest.mark.slow) for port in ACTIONS],
    ],
)
def test_all_forms_of_a_policy_agree(port, examples):
    @hypothesis.seed(f"{port} {examples}")
    @hypothesis.settings(max_examples=examples, phases=[hypothesis.Phase.generate])
    @hypothesis.given(
        st.sampled_from(KINDS),
        st.permutations(list(PARTS)),
        st.sampled_from(OBSERVATIONS),
        st.sampled_from(ACTIONS[port]),
        st.sampled_from(KERAS_OPTIONS),
        st.booleans(),
    )
    def check(kind, parts, observations, actions, options, normalize):
        bindings = [
            "import tests.envs.models",
            f"{port}.{'actor_network' if port == 'td3' else 'network'} = @generated",
            f"generated.kind = {kind!r}",
            f"generated.parts = {parts[:4]}",
            f"generated.with_value = {port == 'ppo'}",
            f"{port}.normalize_observations = {normalize}",
        ]
        if port == "ppo":
            bindings.append("ppo.normalize_at = 'update'")
        if options:
            bindings += [f"{port}.optimizer = @keras_optimizer", f"keras_optimizer.options = {options}"]
        with tempfile.TemporaryDirectory() as folder:
            assert_all_agree(port, lambda: Sampled(observations, actions), bindings, Path(folder))

    check()


def assert_all_agree(port, env, bindings, folder):
    keep, seen = Keep(), [env().reset(seed=seed)[0] for seed in range(4)]
    run = touch(port, env, folder / "run", *bindings, steps=30, callbacks=[keep])
    trained, loaded = keep.agent, tf2rl_ports.load(run)
    other = tf2rl_ports.make_agent(PRESETS[port], env(), seed=9, bindings=[*tiny(port), *bindings])
    batch = np.array([trained.spaces.carry(each) for each in seen], trained.spaces.observation.dtype)
    other.reset_targets()
    for target, network in other.target_pairs:
        if network is other.model:
            np.testing.assert_array_equal(target(batch), network(batch))

    wanted = trained.policy_outputs(batch)
    assert run.updates and not np.allclose(other.policy_outputs(batch), wanted)
    other.restore(trained.state())
    np.testing.assert_array_equal(other.policy_outputs(batch), wanted)
    np.testing.assert_allclose(list(map(loaded.outputs_for, seen)), wanted, rtol=1e-3, atol=1e-3)
    actions = assert_export_acts_alike(run, folder / "export", seen, atol=5e-3)
    np.testing.assert_allclose(list(map(trained.act, seen)), actions, atol=5e-3)
