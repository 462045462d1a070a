"""What a subclass holds or changes is trained, saved and taken over, or else refused in words."""

import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf2rl_ports
from tests import odd_envs
from tests.agents.test_protocol import BATCH, network
from tests.all_ports.tiny import tiny
from tests.support import assert_same_run, saved
from tf2rl_ports import BadInput, make_agent
from tf2rl_ports.agents import DDPG, DQN, ActorCritic, Adam, NavA3C, copy_of
from tf2rl_ports.ports.navigation.port import NavA3CPort


def test_a_layer_that_is_built_at_its_first_call_is_restored():
    class Curious(DQN):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            self.features = keras.layers.Dense(1)

        def loss(self, batch):
            losses, metrics = super().loss(batch)
            return losses, {**metrics, "feature": self.features(batch.observation)}

    one, other = (Curious(network(), keras.optimizers.SGD(), execution="eager") for _ in range(2))
    one.update(BATCH)
    other.restore(one.state())
    assert one.update(BATCH) == other.update(BATCH)


def test_each_thread_of_a3c_keeps_its_own_state(tmp_path):
    class Counting(ActorCritic):
        count = 0

        def update(self, batch):
            self.count += 1
            return super().update(batch)

        def state(self):
            return {**super().state(), "count": self.count}

        def restore(self, state):
            super().restore(state)
            self.count = state["count"]

    bindings = [*tiny("a3c"), "a3c.execution = 'eager'", "a3c.eval_episodes = 0"]
    for steps in (10, 30):
        run = tf2rl_ports.train("a3c/cartpole", out=tmp_path, steps=steps, agent=Counting, bindings=bindings)
    assert sum(each["agent"]["count"] for each in saved(run, "state")["loop"]["workers"]) == run.updates > 4


def test_what_could_not_be_loaded_or_restored_is_refused():
    class OwnModel(DQN):
        def __init__(self, model, optimizer, **options):
            super().__init__(network(), optimizer, **options)

    class LateOptimizer(DQN):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            self.second = keras.optimizers.Adam()

    for agent, cause in (
        (OwnModel, "setting `network`"),
        (LateOptimizer, r"self.second with agents.as_optimizer"),
    ):
        with pytest.raises(BadInput, match=cause):
            make_agent("dqn/cartpole", odd_envs.Cue(), agent=agent)
    stock = DQN(network(), keras.optimizers.SGD())
    with pytest.raises(TypeError, match="as_optimizer"):
        stock.minimize(stock.loss, BATCH, keras.optimizers.SGD(), 0.1)


class Twins(DDPG):
    """A second critic with an optimizer and a target of its own, which alone learns in every other update."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.twin = copy_of(self.critic, same_weights=False)
        self.target_twin, self.twin_optimizer = (
            self.add_target(self.twin),
            Adam(self.twin.trainable_variables),
        )

    def twin_loss(self, batch):
        q = self.twin([batch.observation, batch.action], training=True)[:, 0]
        return tf.square(batch.reward - q), {"twin_q": q}

    def learn_twin(self, batch, learning_rate):
        return self.minimize(self.twin_loss, batch, self.twin_optimizer, self.critic_learning_rate)

    def update(self, batch):
        return self.update_with(self.learn if self.updates % 2 else self.learn_twin, batch)


@pytest.mark.extended
def test_a_subclasss_networks_and_optimizers_are_resumed_replicated_and_warm_started(tmp_path):
    def train(out, steps, devices=1):
        options = {"out": tmp_path / out, "steps": steps, "devices": devices, "bindings": tiny("ddpg")}
        return tf2rl_ports.train("ddpg/pendulum_corrected", agent=Twins, **options)

    train("parts", 32)
    run = train("whole", 45)
    assert_same_run(train("parts", 45), run)
    one, two = (saved(each, "state")["agent"]["added"] for each in (run, train("two", 45, devices=2)))
    assert set(one) == {"twin", "target_twin", "twin_optimizer"}
    for ours, theirs in zip(keras.tree.flatten(one), keras.tree.flatten(two), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)

    bindings = tiny("ddpg", init_from=str(run.path))
    agent = make_agent("ddpg/pendulum_corrected", agent=Twins, seed=7, bindings=bindings)
    assert list(agent.holdings.trained_networks()) == ["", "critic/", "twin/"]
    for held in (agent.twin, agent.target_twin):
        np.testing.assert_equal(held.get_weights(), one["twin"])


def test_the_tricks_keep_away_from_a_ports_own_agent(tmp_path):
    class Mine(NavA3C):
        def loss(self, batch):
            raise ZeroDivisionError

    class MyPort(NavA3CPort):
        agent_type = Mine

    with pytest.raises(ZeroDivisionError):
        tf2rl_ports.train(
            MyPort,
            out=tmp_path,
            steps=10,
            gin_file="nav_a3c/rooms",
            bindings=tiny("nav_a3c", execution="fast"),
        )


def test_tf1s_optimizers_obey_a_layers_constraint():
    model = network(keras.layers.Dense(3, kernel_constraint="non_neg"))
    assert model.weights[0].numpy().min() < 0
    DQN(model, Adam(model.trainable_variables), learning_rate=0.1, execution="eager").update(BATCH)
    assert model.weights[0].numpy().min() == 0


def test_code_that_xla_refuses_runs_in_every_part_of_an_update():
    moves = []

    class Telling(DDPG):
        def move_targets(self):
            tf.numpy_function(lambda: moves.append(1), [], [])
            super().move_targets()

    agent = make_agent("ddpg/pendulum", agent=Telling, bindings=tiny("ddpg", execution="fast"))
    agent.update(tf2rl_ports.Transitions(np.ones((1, 3)), [[0.0]], [0], np.ones((1, 3)), [0]))
    assert moves == [1]


def through_numpy(shape, actions):
    def double(inputs):
        return tf.ensure_shape(tf.numpy_function(lambda each: 2 * each, [inputs], tf.float32), inputs.shape)

    layers = [keras.layers.Lambda(double, output_shape=shape), keras.layers.Dense(actions)]
    return keras.Sequential([keras.Input(shape), *layers])


def test_a_network_that_xla_refuses_is_evaluated_and_loaded(tmp_path):
    bindings = [*tiny("dqn", execution="fast"), f"import {__name__}", "dqn.network = @through_numpy"]
    run = tf2rl_ports.train("dqn/cartpole", out=tmp_path, steps=5, bindings=bindings)
    policy, observations = tf2rl_ports.load(run), np.float32([[1, 2, 3, 4], [-1, -2, -3, -4]])
    kernel, bias = saved(run)["weights"]
    assert list(map(policy.act, observations)) == (2 * observations @ kernel + bias).argmax(axis=1).tolist()


def test_a_penalty_from_gin_changes_what_is_learnt(tmp_path):
    def size_under(l2):
        bindings = [*tiny("dqn"), "import tests.odd_envs", "dqn.network = @penalised", f"penalised.l2 = {l2}"]
        bindings += ["dqn.execution = 'eager'", "dqn.hot_start = 2", "dqn.num_eval_episodes = 0"]
        bindings += ["dqn.dueling = False"]
        run = tf2rl_ports.train("dqn/cartpole_corrected", out=tmp_path / str(l2), steps=8, bindings=bindings)
        return np.linalg.norm(saved(run)["weights"][0])

    assert size_under(10) < size_under(0)


def test_a_policy_loads_without_the_module_of_its_agent(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = tmp_path / "gone_agent.py"
    module.write_text("from tf2rl_ports.agents import DQN\nclass Gone(DQN):\n    pass\n")
    bindings = [*tiny("dqn"), "import gone_agent", "dqn.agent = @Gone", "dqn.num_eval_episodes = 0"]
    run = tf2rl_ports.train("dqn/cartpole", out="run", steps=3, bindings=bindings)
    module.unlink()
    monkeypatch.delitem(sys.modules, "gone_agent")
    np.testing.assert_equal(tf2rl_ports.load(run).model.get_weights(), saved(run)["weights"])
    with pytest.raises(BadInput, match="gone_agent"):
        tf2rl_ports.train(run, steps=6)
