import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st

from tests.support import settings_of
from tf2rl_ports import BadInput, RunFailure, Transitions
from tf2rl_ports.agents.policy_gradient import PolicyGradient, Steps, chunks_of, joined
from tf2rl_ports.compute.devices import Devices
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.ports.mpi_pg.port import MpiPgPort

VECTORS, IMAGES = Spaces(Box(-1, 1, (4,)), Discrete(3)), Spaces(Box(0, 1, (32, 32, 1)), Discrete(3))


def built(spaces=VECTORS, replicas=1, **values):
    keras.utils.set_random_seed(0)
    return MpiPgPort().make_agent(
        settings_of("mpi_pg/cartpole", **{"hidden_units": 8, "execution": "plain", **values}),
        spaces,
        Devices(replicas),
    )


def logits_and_values(agent, observations):
    return agent.forward(np.array(observations), agent.memory)[:2]


def batch_for(spaces):
    rng, shape = np.random.default_rng(0), spaces.observation.shape
    return joined(
        [
            Steps(rng.random((n, *shape), np.float32), rng.integers(3, size=n), *rng.normal(size=(2, n)))
            for n in (3, 9, 5)
        ]
    )


@given(st.lists(st.integers(1, 20), min_size=1, max_size=6), st.integers(1, 12))
def test_chunks_hold_every_row_once_and_are_of_about_one_size(lengths, size):
    numbers = np.arange(sum(lengths))
    parts = np.split(numbers, np.cumsum(lengths)[:-1])
    chunks = list(
        chunks_of(joined([Steps(part[:, None, None], part, -part, 2 * part) for part in parts]), size)
    )
    sizes = [len(chunk.action) for chunk in chunks]
    assert max(sizes) <= min(size, min(sizes) + 1) and (len(sizes) - 1) * size < len(numbers)
    columns = [np.concatenate(each) for each in zip(*chunks, strict=True)]
    np.testing.assert_equal(columns, [numbers[:, None, None], numbers, -numbers, 2 * numbers])


@pytest.mark.extended
@pytest.mark.parametrize(
    ("spaces", "others"),
    [
        (VECTORS, [(1, 4, "fast"), (2, 7, "plain"), (3, 8, "fast"), (1, 9, "eager")]),
        (IMAGES, [(3, 16, "fast")]),
    ],
    ids=["dense", "conv"],
)
def test_replicas_chunks_and_execution_do_not_change_the_update(spaces, others):
    batch = batch_for(spaces)

    def outcome(replicas, chunk_size, execution):
        # A large epsilon keeps Adam from hiding the scale of the gradients.
        agent = built(spaces, replicas, chunk_size=chunk_size, execution=execution, adam_epsilon=0.01)
        means = tf.nest.flatten([agent.update(batch) for _ in range(2)])
        return [means, *agent.model.get_weights(), *logits_and_values(agent, batch.observation[:3])]

    expected = outcome(1, 17, "plain")
    for other in others:
        for ours, theirs in zip(outcome(*other), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("optimizer", [None, "keras_optimizer"])
def test_separate_adams_each_take_a_first_step_at_their_own_rate(optimizer):
    agent = built(adam_state="separate", learning_rate=0.01, value_learning_rate=0.03, optimizer=optimizer)
    agent.update(batch_for(VECTORS))
    moved = {
        name: np.abs(agent.model.get_layer(name).bias.numpy())
        for name in ("policy_out", "value_out", "trunk")
    }
    np.testing.assert_allclose(moved["policy_out"], 0.01, rtol=1e-3)
    np.testing.assert_allclose(moved["value_out"], 0.03, rtol=1e-3)
    assert {0.02, 0.04} & set(moved["trunk"].astype(float).round(3)) and moved["trunk"].max() < 0.0401


def test_an_action_of_vanishing_probability_gives_no_nan_and_a_nan_changes_nothing():
    agent = built()
    agent.model.get_layer("policy_out").bias.assign([1000.0, 0.0, 0.0])
    batch = batch_for(VECTORS)
    agent.update(batch)
    before = agent.model.get_weights()
    assert all(np.isfinite(each).all() for each in before)
    batch.advantage[3] = np.nan
    with pytest.raises(RunFailure, match="diverged"):
        agent.update(batch)
    np.testing.assert_equal(agent.model.get_weights(), before)


def by_hand(*shared, **options):
    features = observation = keras.Input((4,))
    for layer in shared:
        features = layer(features)
    model = keras.Model(observation, [keras.layers.Dense(width)(features) for width in (3, 1)])
    return PolicyGradient(model, keras.optimizers.SGD(0.1), execution="plain", **options)


def test_the_models_losses_count_once_however_many_chunks_there_are():
    trunk = keras.layers.Dense(1, kernel_initializer="ones", kernel_regularizer=keras.regularizers.L2(0.5))
    agent, batch = by_hand(trunk, chunk_size=4), batch_for(VECTORS)
    values = logits_and_values(agent, batch.observation)[1]
    metrics = agent.update(batch._replace(advantage=0 * values, value_target=values))
    assert metrics["loss"] == pytest.approx(2)
    np.testing.assert_allclose(trunk.kernel, np.full((4, 1), 0.9), rtol=1e-5)


@pytest.mark.parametrize("value_target", ["reward", "return", "lambda_return"])
def test_transitions_give_the_rows_that_their_episodes_would(value_target):
    agent, rng = by_hand(gamma=0.5, gae_lambda=0.8, value_target=value_target), np.random.default_rng(0)
    episodes, transitions = [], []
    for length, terminated in [(3, False), (2, True), (4, False)]:
        seen, rewards, actions = rng.random((length + 1, 4)), rng.random(length), np.zeros(length, int)
        values = logits_and_values(agent, seen)[1]
        episodes.append(
            agent.steps_of(seen[:-1], actions, rewards, values[:-1], values[-1] * (not terminated))
        )
        transitions.append(
            (seen[:-1], actions, rewards, seen[1:], [0.5] * (length - 1) + [0.5 * (not terminated)])
        )
    rows = agent.prepare(Transitions(*map(np.concatenate, zip(*transitions, strict=True))))
    for ours, theirs in zip(rows, joined(episodes), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    assert agent.act(seen[0]) == logits_and_values(agent, seen)[0][0].argmax()


def test_the_trunks_pool_can_be_connected():
    frames = Spaces(Box(0, 255, (84, 84, 1), np.uint8), Discrete(4))
    model = MpiPgPort().network(settings_of("mpi_pg/breakout", trunk_pool=2), frames)
    assert model.get_layer("value_out").kernel.shape == (3 * 3 * 32, 1)
    with pytest.raises(BadInput, match="trunk_pool"):
        MpiPgPort().network(settings_of("mpi_pg/breakout", trunk_pool=6), frames)
