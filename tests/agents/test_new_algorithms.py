"""The examples that are ports of their own get all that the base offers."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf2rl_ports
from examples import c51, reinforce
from tests.support import ROOT, assert_same_run, bindings_for, rows
from tf2rl_ports.agents import Agent, as_optimizer


class TwoNetworks(Agent):
    """The guide's: a critic with a target, and a policy that gives logits."""

    def __init__(self, *arguments, critic, **options):
        super().__init__(*arguments, tau=0.01, **options)
        self.critic, self.target_critic = critic, self.add_target(critic)
        self.critic_optimizer = as_optimizer(keras.optimizers.Adam(), critic)

    def critic_loss(self, batch):
        target = batch.reward + batch.discount * tf.reduce_max(self.target_critic(batch.next_observation), 1)
        return tf.square(target - tf.gather(self.critic(batch.observation), batch.action, batch_dims=1)), {}

    def loss(self, batch):
        policy = tf.nn.softmax(self.model(batch.observation, training=True))
        return -tf.reduce_sum(policy * self.critic(batch.observation), 1), {}

    def learn(self, batch, learning_rate):
        of_critic = self.minimize(self.critic_loss, batch, self.critic_optimizer, learning_rate)
        of_model = self.minimize(self.loss, batch, self.optimizer, learning_rate)
        self.move_targets()
        return {**of_critic, **of_model}


class TwoNetworksPort(tf2rl_ports.OffPolicyPort):
    name, settings_type, agent_type = "two", c51.C51Settings, TwoNetworks

    def network(self, settings, spaces):
        return keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])

    def create_agent(self, settings, spaces, model, make):
        return make(model, keras.optimizers.Adam(), critic=self.network(settings, spaces))


SMALL = {
    TwoNetworksPort: {"hot_start": 20, "batch_size": 4, "num_eval_episodes": 1},
    c51.C51Port: {"hot_start": 20, "batch_size": 4, "target_period": 5, "num_eval_episodes": 1},
    reinforce.ReinforcePort: {"rollout_steps": 5, "eval_episodes": 1},
}


@pytest.mark.extended
@pytest.mark.parametrize("port", SMALL, ids=lambda port: port.name)
def test_it_resumes_evaluates_and_exports(port, tmp_path):
    values = {"execution": "plain", "normalize_observations": True, "normalize_rewards": True, **SMALL[port]}
    for out, steps in (("parts", 40), ("parts", 80), ("whole", 80)):
        run = tf2rl_ports.train(
            port, out=tmp_path / out, steps=steps, bindings=bindings_for(port.name, **values)
        )
    assert_same_run(tmp_path / "parts", run)
    assert len(tf2rl_ports.evaluate(run, episodes=2).returns) == 2
    observations = np.random.default_rng(0).normal(size=(20, 4)).astype(np.float32)
    exported = tf.saved_model.load(tf2rl_ports.export(run, tmp_path / "exported"))
    assert exported.act(observations).numpy().tolist() == list(map(tf2rl_ports.load(run).act, observations))


@pytest.mark.parametrize(
    ("learn", "message"),
    [
        (
            lambda self, batch, rate: self.minimize(self.critic_loss, batch, self.optimizer, rate),
            "none of the",
        ),
        (lambda self, batch, rate: None, "must return the metrics"),
    ],
)
def test_a_beginners_slip_in_learn_is_named(learn, message, tmp_path):
    bindings, agent = (
        bindings_for("two", **SMALL[TwoNetworksPort]),
        type("Slip", (TwoNetworks,), {"learn": learn}),
    )
    with pytest.raises(tf2rl_ports.BadInput, match=message):
        tf2rl_ports.train(TwoNetworksPort, agent=agent, out=tmp_path, steps=30, bindings=bindings)


@pytest.mark.parametrize("name", ["c51", "reinforce"])
def test_it_is_short(name):
    assert len((ROOT / "examples" / f"{name}.py").read_text().splitlines()) <= 120


@pytest.mark.slow
@pytest.mark.parametrize(("example", "name"), [(c51, "c51"), (reinforce, "reinforce")])
def test_it_balances_the_pole(example, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example.main()
    assert float(rows(f"runs/{name}", "evals.csv")[-1]["mean_return"]) > 400
