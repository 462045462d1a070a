import contextlib
import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Discrete

import tf2rl_ports
from tests.apex.stand_ins import RecordingConnection, config_of, tiny
from tests.odd_envs import Cue
from tests.support import settings_of
from tf2rl_ports import Transitions
from tf2rl_ports.agents.apex import ApeX
from tf2rl_ports.compute import distinct_patches
from tf2rl_ports.compute.devices import Devices
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.policy.policy import policy_of
from tf2rl_ports.ports.apex.actor import Actor
from tf2rl_ports.ports.apex.games import actors_env
from tf2rl_ports.ports.apex.messages import WeightVector
from tf2rl_ports.ports.apex.port import ApexPort
from tf2rl_ports.rl import weights
from tf2rl_ports.rl.transitions import WeightedTransitions

SCREENS = Spaces(Box(0, 255, (47, 54, 2), np.uint8), Discrete(3))
VECTORS = Spaces(Box(0, 255, (3,), np.float32), Discrete(3))


def observations(spaces, count, rng):
    """Alike but for a few numbers, as the screens of a game are."""
    batch = np.full((count, *spaces.observation.shape), 9, spaces.observation.dtype)
    batch.flat[rng.integers(batch.size, size=3 * count)] = rng.integers(256, size=3 * count)
    return batch


def batch_of(states, next_states):
    rng = np.random.default_rng(0)
    actions, numbers = rng.integers(3, size=(3, len(states))), rng.random((3, len(states)))
    now, then = (
        {"observation": each, "previous_action": actions[at]} for at, each in ((0, states), (2, next_states))
    )
    return WeightedTransitions(now, actions[1], numbers[0], then, *numbers[1:])


def outcome(preset, spaces, batch, replicas=1, **values):
    """The errors of two updates, and how the weights changed."""
    # RMSProp's first steps follow the gradient's size, so a sum in place of a mean would show.
    values |= {"optimizer": "centered_rmsprop", "start_learning_rate": 0.01, "gradient_clip_norm": 1e6}
    keras.utils.set_random_seed(0)
    agent = ApexPort().make_agent(settings_of(preset, target_period=2, **values), spaces, Devices(replicas))
    before = weights.values_of(agent.model.weights)
    errors = [(agent.update(batch), agent.latest["td_error"])[1] for _ in range(2)]
    changes = [new - old for new, old in zip(weights.values_of(agent.target.weights), before, strict=True)]
    assert np.any(changes[0])
    return np.concatenate([*errors, *changes], axis=None)


@pytest.mark.extended
@pytest.mark.parametrize(
    ("preset", "spaces", "others"),
    [("apex/cartpole", VECTORS, [(3, "fast"), (1, "eager")]), ("apex/breakout", SCREENS, [(2, "fast")])],
)
def test_replicas_and_execution_do_not_change_the_update(preset, spaces, others):
    rng = np.random.default_rng(0)
    batch = batch_of(observations(spaces, 7, rng), observations(spaces, 7, rng))
    small = {"conv_filters": [2, 2, 2], "hidden_units": [4], "head_units": [], "previous_action_units": []}
    expected = outcome(preset, spaces, batch, execution="plain", **small)
    for replicas, execution in others:
        result = outcome(preset, spaces, batch, replicas, execution=execution, **small)
        np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(
    "preset", [pytest.param("apex/breakout", marks=pytest.mark.extended), "apex/breakout_corrected"]
)
@pytest.mark.extended
def test_distinct_patches_equal_plain_layers_on_real_screens(preset, monkeypatch):
    with contextlib.closing(actors_env(settings_of(preset), 0, 4)) as env:
        env.reset(seed=0)
        screens, spaces = np.array([env.step(step % 4)[0] for step in range(9)]), Spaces.of(env)
    searches, find = [], distinct_patches.find_patches
    monkeypatch.setattr(
        distinct_patches, "find_patches", lambda *arguments: searches.append(1) or find(*arguments)
    )
    batch = batch_of(screens[:-3], screens[3:])
    plain = outcome(preset, spaces, batch, execution="plain")
    assert not searches
    np.testing.assert_allclose(outcome(preset, spaces, batch), plain, rtol=1e-3, atol=1e-6)
    assert len(searches) == 2


class ChoosesItself(ApeX):
    """Computes each observation's values anew, one at a time."""

    def choose(self, observation, rng):
        return super().choose(observation, rng)

    def outputs(self, observation):
        return super().outputs(observation)


@pytest.mark.parametrize("more", [{}, {"envs_per_actor": 3, "previous_action_units": [2]}])
def test_values_that_are_reused_batched_or_from_numpy_change_nothing_that_is_sent(more):
    sent, stock = [], config_of(execution="fast", **more).settings
    for settings in (dataclasses.replace(stock, agent=ChoosesItself, execution="plain"), stock):
        envs = [actors_env(settings, 0, 2) for _ in range(settings.envs_per_actor)]
        agent, learner = ApexPort().make_agent(settings, Spaces.of(envs[0]), Devices()), RecordingConnection()
        size, rng = WeightVector(agent).read().size, np.random.default_rng(0)
        learner.weights = lambda size=size, rng=rng: rng.normal(size=size).astype(np.float32)
        actor = Actor(settings, 0, envs, agent, learner)
        for _ in range(150):
            actor.step()
        sent.append(
            [np.concatenate([*each.transitions, each.errors], axis=None) for each in learner.deliveries]
        )
    assert bool(agent.numpy_network) != bool(more)
    np.testing.assert_allclose(*sent, atol=1e-4)


def test_an_own_act_sees_in_evaluation_what_it_sees_in_an_actor():
    class Repeats(ApeX):
        def act(self, observation, rng=None):
            return self.previous_action + int(observation[0])

    settings = dataclasses.replace(config_of(previous_action_units=[2]).settings, agent=Repeats)
    policy = policy_of(ApexPort().make_agent(settings, VECTORS, Devices()))
    shown = {"observation": np.ones(3), "previous_action": 1}
    assert policy.act(shown) == policy.draw(shown, np.random.default_rng(0)) == 2


def test_the_dueling_head_centres_its_advantages():
    network = ApexPort().network(config_of().settings, VECTORS)
    batch = observations(VECTORS, 4, np.random.default_rng(0))
    value = keras.Model(network.input, network.get_layer("value_out").output)(batch)
    np.testing.assert_allclose(np.mean(network(batch), axis=1), value[:, 0], atol=1e-4)


CUES = np.eye(2, dtype=np.float32)[[0, 0, 1, 1]]
EVERY_CASE = Transitions(CUES, [0, 1, 0, 1], [1, 0, 0, 1], CUES, [0, 0, 0, 0])


@pytest.mark.parametrize("previous_action_units", [None, [2]])
def test_a_loop_of_ones_own_learns_from_plain_transitions(previous_action_units):
    bindings = tiny(previous_action_units=previous_action_units, hidden_units=[8], start_learning_rate=0.02)
    agent = tf2rl_ports.make_agent("apex/cartpole", Cue(), bindings=bindings)
    start, first = agent.state(), agent.update(EVERY_CASE)
    assert [agent.update(EVERY_CASE) for _ in range(100)][-1]["loss"] < 0.01
    assert [agent.act(cue) for cue in CUES] == [0, 0, 1, 1]
    agent.restore(start)
    assert agent.update(EVERY_CASE) == first


def test_importance_weighs_a_subclasss_loss_and_the_models_losses_count_once():
    class Linear(ApeX):
        def loss(self, batch):
            return self.model(batch.observation, training=True)[:, 0], {}

    dense = keras.layers.Dense(2, kernel_initializer="ones", kernel_regularizer=keras.regularizers.L2(0.5))
    agent = Linear(keras.Sequential([keras.Input((2,)), dense]), keras.optimizers.SGD(0.1), execution="plain")
    metrics = agent.update(WeightedTransitions(*EVERY_CASE, importance=[1, 1, 0, 0]))
    assert metrics == {"loss": 0.5 + 2, "td_error": 0.5}
    np.testing.assert_allclose(dense.kernel, [[0.85, 0.9], [0.9, 0.9]], rtol=1e-6)


def test_only_the_pass_that_is_trained_moves_batch_statistics():
    norm = keras.layers.BatchNormalization(momentum=0.5)
    agent = ApeX(keras.Sequential([keras.Input((2,)), norm]), keras.optimizers.SGD(), execution="plain")
    batch = EVERY_CASE._replace(next_observation=CUES + 100)
    agent.act(CUES[0]), agent.priorities(batch), agent.update(batch)
    assert tf.reduce_all(norm.moving_mean == 0.25)
