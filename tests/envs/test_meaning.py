"""Weights keep their meaning in a resume, an evaluation and a warm start, or the difference is named."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

import tf2rl_ports
from tests.envs.support import touch
from tests.envs.test_generated_spaces import Sampled
from tests.support import record
from tf2rl_ports import BadInput
from tf2rl_ports.envs.make import make_env
from tf2rl_ports.envs.reading import Handling
from tf2rl_ports.envs.spaces import Spaces, differences
from tf2rl_ports.envs.wrappers import flatten_action, flatten_observation
from tf2rl_ports.policy.probe import nested, sample_parts

PAIR, TWO = Box(-1, 1, (2,)), Discrete(2)
AB, BA = Dict([("a", PAIR), ("b", PAIR)]), Dict([("b", PAIR), ("a", PAIR)])


def spaces_of(observation, action=TWO, wrappers=()):
    env = make_env(lambda: Sampled(observation, action), wrappers=wrappers, handling=Handling())
    return Spaces.from_state(Spaces.of(env).state())


@pytest.mark.parametrize(
    ("one", "other", "sides"),
    [
        ([AB], [BA], ""),
        ([PAIR], [Box(-5, 5, (2,), np.float64)], ""),
        ([PAIR, TWO], [PAIR, Discrete(2, dtype=np.int32)], ""),
        ([PAIR, Box(0, 0.1, (1,))], [PAIR, Box(0, 0.1, (1,), np.float64)], ""),
        ([AB], [Dict(a=PAIR, c=PAIR)], "observation"),
        ([TWO], [Discrete(2, start=1)], "observation"),
        ([Box(0, 255, (8, 8, 3))], [Box(0, 1, (8, 8, 3))], "observation"),
        ([Box(0, 255, (4,), np.uint8)], [Box(0, 255, (4,))], "observation"),
        ([AB, TWO, [flatten_observation]], [BA, TWO, [flatten_observation]], "observation"),
        ([PAIR, AB, [flatten_action]], [PAIR, BA, [flatten_action]], "action"),
        ([PAIR, PAIR], [PAIR, Box(-1, 10, (2,))], "action"),
        ([PAIR, TWO], [PAIR, Discrete(2, start=1)], "action"),
        ([PAIR, MultiDiscrete([2, 3])], [PAIR, MultiDiscrete([3, 2])], "action"),
    ],
)
def test_what_counts_as_a_difference(one, other, sides):
    assert " ".join(differences(spaces_of(*one), spaces_of(*other))) == sides


def train(port, out, observation, action, *bindings, **options):
    bindings = [f"{port}.{each}" for each in ("execution = 'eager'", *bindings)]
    return touch(port, lambda: Sampled(observation, action), out, *bindings, **{"steps": 2, **options})


def outputs(run):
    policy = tf2rl_ports.load(run)
    seen = sample_parts(spaces_of(AB).observation, 4)
    return policy.model(np.array([policy.spaces.carry(nested(each)) for each in seen]))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return train(
        "ddpg", tmp_path_factory.mktemp("source"), AB, PAIR, "action_clip = 1", "hot_start_range = 'unit'"
    )


def warm(source, out, observation, action, *bindings):
    bindings = ["action_clip = 1", "hot_start_range = 'unit'", *bindings]
    return train("ddpg", out, observation, action, *bindings, init_from=source)


def test_parts_follow_their_names(source, tmp_path):
    run = warm(source, tmp_path, BA, PAIR)
    np.testing.assert_array_equal(outputs(run), outputs(source))
    assert record(run)["started_from"]["fresh"] == []
    assert tf2rl_ports.evaluate(source, 1, env=lambda: Sampled(BA, PAIR)).returns == [7]
    with pytest.raises(BadInput, match="parts were a, b and are now a, c"):
        tf2rl_ports.evaluate(source, 1, env=lambda: Sampled(Dict(a=PAIR, c=PAIR), PAIR))


def test_a_source_that_kept_the_dicts_order_passes_it_on(tmp_path):
    old = train("dqn", tmp_path / "old", BA, TWO, "observation_rules = 2")
    np.testing.assert_array_equal(
        outputs(train("dqn", tmp_path / "new", BA, TWO, init_from=old)), outputs(old)
    )
    with pytest.raises(BadInput, match="parts were b, a and are now a, b"):
        tf2rl_ports.evaluate(old, 1, env=lambda: Sampled(AB, TWO))


@pytest.mark.parametrize(
    ("observation", "action", "fresh", "reason"),
    [
        (Dict(a=PAIR, c=PAIR), PAIR, ["dense1", "critic/dense1"], "parts were a, b and are now a, c"),
        (AB, Box(-9, 9, (2,)), ["pred", "critic/dense2"], "actions were Box(-1.0, 1.0"),
    ],
)
def test_a_warm_start_leaves_the_layers_concerned_fresh(
    observation, action, fresh, reason, source, tmp_path, notices
):
    assert record(warm(source, tmp_path, observation, action))["started_from"]["fresh"] == fresh
    assert reason in notices.text


def test_a_warm_start_that_would_compute_something_else_is_refused(source, tmp_path):
    with pytest.raises(BadInput, match="bind normalize_observations = False"):
        warm(source, tmp_path / "run", AB, PAIR, "normalize_observations = True")
    deeper = train(
        "dqn", tmp_path / "deeper", PAIR, TWO, "hidden_units = [16, 16]", "q_activation = 'linear'"
    )
    with pytest.raises(BadInput, match=r"other outputs.*hidden_units.*no place here: dense2"):
        train(
            "dqn",
            tmp_path / "run",
            PAIR,
            TWO,
            "hidden_units = [16]",
            "q_activation = 'linear'",
            init_from=deeper,
        )
    assert not (tmp_path / "run").exists()


def test_a_resume_with_other_action_bounds_is_refused(source):
    with pytest.raises(BadInput, match=r"actions were Box\(-1.0, 1.0.* now Box\(-10.0, 10.0"):
        train("ddpg", source, AB, Box(-10, 10, (2,)), "action_clip = 1", "hot_start_range = 'unit'", steps=4)


def test_an_action_keeps_its_type(tmp_path):
    run = train("dqn", tmp_path, PAIR, Discrete(2, dtype=np.int32))
    assert tf2rl_ports.evaluate(run, 1).returns == [7]
    assert tf2rl_ports.load(run).spaces.action == gym.spaces.Discrete(2, dtype=np.int32)
