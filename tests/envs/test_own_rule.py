"""A subclass's action rule governs `load`, evaluations and exports, or they refuse."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete

import tf2rl_ports
from tests.envs.support import assert_export_acts_alike, touch
from tests.envs.test_export import assert_files_act_alike
from tests.envs.test_generated_spaces import Sampled
from tests.support import rows
from tf2rl_ports import BadInput
from tf2rl_ports.agents import DQN, PPO
from tf2rl_ports.cli.main import main

SEEN = list(np.random.default_rng(0).normal(size=(12, 4)).astype("f4"))


class Balancing(DQN):
    """It knows the rule only after an update."""

    sign = 0

    def update(self, batch):
        self.sign = 1
        return super().update(batch)

    def act(self, observation, rng=None):
        return int(self.sign * (observation[2] + observation[3]) > 0)


@pytest.fixture(scope="module")
def balancing(tmp_path_factory):
    return touch("dqn", "CartPole-v1", tmp_path_factory.mktemp("run"), agent=Balancing)


def test_the_rule_and_its_state_are_loaded_and_evaluated(balancing):
    wanted = [int(each[2] + each[3] > 0) for each in SEEN]
    for checkpoint in ("last", "best"):
        assert list(map(tf2rl_ports.load(balancing, checkpoint=checkpoint).act, SEEN)) == wanted
    assert tf2rl_ports.evaluate(balancing, 3).returns == [20] * 3
    assert float(rows(balancing, "evals.csv")[-1]["mean_return"]) == 20
    assert max(tf2rl_ports.evaluate(balancing, 3, agent=DQN).returns) < 20


def test_a_rule_in_python_is_not_exported(balancing, tmp_path, capsys):
    assert main(["export", str(balancing.path), str(tmp_path / "export")]) == 2
    assert "Balancing chooses its actions in Python" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_class_that_cannot_be_imported_must_be_given(tmp_path):
    class Packed(DQN):
        def act(self, observation, rng=None):
            return int(observation[1] > 0)

    def env():
        return Sampled(Dict(a=Box(-1, 1, (1,)), b=Box(-1, 1, (1,))), Discrete(2))

    run = touch("dqn", env, tmp_path / "run", agent=Packed, steps=2)
    with pytest.raises(BadInput, match=r"rule of its agent's own.*Packed.*agent="):
        tf2rl_ports.load(run)
    policy = tf2rl_ports.load(run, agent=Packed)
    assert [policy.act({"a": [-b], "b": [b]}) for b in (-0.5, 0.5)] == [0, 1]
    assert touch("dqn", env, tmp_path / "warm", init_from=run, steps=2).agent_steps == 2


def test_an_own_rule_that_defers_to_the_stock_one_keeps_eval_epsilon():
    class Deferring(DQN):
        def choose(self, observation, rng):
            return super().choose(observation, rng)

    options = {
        "run": "pretrained:dqn/cartpole_corrected",
        "episodes": 2,
        "bindings": ["dqn.eval_epsilon = 0.9"],
    }
    stock = tf2rl_ports.evaluate(**options)
    assert tf2rl_ports.evaluate(**options, agent=Deferring) == stock and stock.mean_return < 100


class Leaning(PPO):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.threshold = tf.Variable(0.0)

    def learn(self, batch, learning_rate):
        self.threshold.assign(0.5)
        return super().learn(batch, learning_rate)

    def policy_outputs(self, observations):
        side = tf.sign(observations[:, 2:3] - self.threshold)
        return super().policy_outputs(observations) + side * [-9.0, 9.0]


@pytest.mark.parametrize("as_files", [False, pytest.param(True, marks=pytest.mark.extended)])
def test_a_rule_in_tensorflow_is_exported_with_its_variables(as_files, tmp_path):
    run = touch("ppo", "CartPole-v1", tmp_path / "run", agent=Leaning, steps=10)
    wanted = [int(each[2] > 0.5) for each in SEEN]
    if as_files:
        assert_files_act_alike([(run, SEEN, {"observations": []})], tmp_path)
    else:
        assert assert_export_acts_alike(run, tmp_path / "export", SEEN) == wanted
        assert list(map(tf2rl_ports.make_agent("ppo/cartpole", agent=Leaning).act, SEEN)) == [
            int(each[2] > 0) for each in SEEN
        ]
