"""A port of one's own gets from the base what the stock ports have, with no code for it."""

from dataclasses import dataclass

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf2rl_ports
from tests import odd_envs
from tests.support import assert_same_run, rows, tags
from tf2rl_ports import agents

odd_envs.register("RichThreshold", odd_envs.Threshold, pay=lambda self, action: 1000.0 * (action == self.cue))


class Bandit(agents.QLearning):
    def loss(self, batch):
        q = tf.gather(self.model(batch.observation, training=True), batch.action, batch_dims=1)
        return tf.square(batch.reward - q), {"paid": batch.reward}


class Reinforce(agents.OnPolicyAgent):
    def loss(self, batch):
        logits = self.model(batch.observation, training=True)
        return -batch.returns * self.distribution.likelihood(logits, batch.action)[0], {"paid": batch.returns}


class Linear:
    name = "mine"

    def network(self, settings, spaces):
        observation, features = agents.encoded_input(spaces)
        return keras.Model(observation, agents.policy_head(features, spaces))

    def create_agent(self, settings, spaces, model, make):
        return make(model, keras.optimizers.Adam(0.05), learning_rate=0.05)


@dataclass(frozen=True, kw_only=True)
class BanditSettings(tf2rl_ports.OffPolicySettings):
    hot_start: int = 30
    batch_size: int = 8


@dataclass(frozen=True, kw_only=True)
class ReinforceSettings(tf2rl_ports.OnPolicySettings):
    num_envs: int = 2
    rollout_steps: int = 4


class BanditPort(Linear, tf2rl_ports.OffPolicyPort):
    settings_type, agent_type = BanditSettings, Bandit


class ReinforcePort(Linear, tf2rl_ports.OnPolicyPort):
    settings_type, agent_type = ReinforceSettings, Reinforce


@pytest.mark.extended
@pytest.mark.parametrize("port", [BanditPort, ReinforcePort])
def test_observations_and_rewards_are_normalised_through_a_resume_and_an_export(port, tmp_path):
    """The cue is a reading of 900 or 1100, and following it pays 1000."""

    def train(out, steps):
        bindings = ["mine.normalize_observations = True", "mine.normalize_rewards = True"]
        bindings.append("mine.execution = 'plain'")
        env = "tests.odd_envs:RichThreshold-v0"
        return tf2rl_ports.train(port, out=tmp_path / out, env=env, steps=steps, bindings=bindings)

    run = train("whole", 400)
    assert float(rows(run, "evals.csv")[-1]["mean_return"]) == 1000
    assert 0 < tags(run)["paid"][-1][1] < 10
    train("parts", 72)
    assert_same_run(train("parts", 400), run)
    exported = tf.saved_model.load(str(tf2rl_ports.export(run, tmp_path / "model")))
    assert exported.act(np.float32([[900], [1100]])).numpy().tolist() == [0, 1]


class RegularTD3(tf2rl_ports.OffPolicyPort):
    """A stock agent that draws noise for each batch, on the loop that updates after every step."""

    name, settings_type, agent_type, actions = "mine", BanditSettings, agents.TD3, ("bounded",)

    def network(self, settings, spaces):
        observation, features = agents.encoded_input(spaces)
        return keras.Model(observation, keras.layers.Dense(1, "tanh")(features))

    def create_agent(self, settings, spaces, model, make):
        inputs = [keras.Input((3,)), keras.Input((1,))]
        joined = keras.layers.Concatenate()(inputs)
        critics = keras.Model(inputs, [keras.layers.Dense(1)(joined) for _ in range(2)])
        return make(model, keras.optimizers.SGD(), critics, keras.optimizers.SGD())


@pytest.mark.extended
def test_an_agent_that_draws_noise_for_its_batches_resumes_exactly_under_fast(tmp_path):
    for out, steps in (("whole", 60), ("parts", 45), ("parts", 60)):
        options = {"env": "Pendulum-v1", "steps": steps, "bindings": ["mine.num_eval_episodes = 0"]}
        run = tf2rl_ports.train(RegularTD3, out=tmp_path / out, **options)
    assert_same_run(run, tmp_path / "whole")
