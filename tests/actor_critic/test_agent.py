import math
import types

import gin
import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Discrete

import tf2rl_ports
from tests.actor_critic.support import IMAGES, TINY_CONVOLUTIONS, act_on, agent_for, trainer_for
from tests.odd_envs import Cue
from tests.support import assert_same_state, settings_of
from tf2rl_ports import BadInput
from tf2rl_ports.agents import ActorCritic, Rollout
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.ports.actor_critic.loop import anneal
from tf2rl_ports.ports.actor_critic.port import A3C
from tf2rl_ports.rl import weights
from tf2rl_ports.rl.distributions import Gaussian, categorical, floored_softmax

FLAT = Spaces(Box(-1, 1, (2,)), Discrete(3))


def learn_from_noise(agent, environments, steps, seed=0):
    rng, space, rows = np.random.default_rng(seed), agent.spaces.observation, environments * steps
    observations = rng.integers(
        256 if space.dtype == np.uint8 else 2, size=(environments, steps, *space.shape)
    )
    observations = observations.astype(space.dtype)
    batch = Rollout(np.concatenate(observations), rng.integers(3, size=rows), rng.normal(size=rows))
    memory = rng.normal(size=(environments, agent.memory.size)).astype(np.float32)
    act_on(agent, observations, memory)
    return agent.update(batch._replace(memory=memory, first=rng.random(rows) < 0.3) if memory.size else batch)


def assert_same_updates(agents, environments, steps):
    models = [agent.shared.model for agent in agents]
    start, metrics = weights.values_of(models[0].variables), []
    for agent, model in zip(agents, models, strict=True):
        weights.restore(model.variables, start)
        for update in range(3):
            if agent.shared is not agent and update < 2:  # The last gradient of a thread is stale.
                agent.synchronize()
            latest = learn_from_noise(agent, environments, steps, update)
        metrics.append(latest)
    one, *others = (weights.values_of(model.variables) for model in models)
    assert all(np.any(after != before) for after, before in zip(one, start, strict=True))
    assert max(np.abs(after - before).max() for after, before in zip(one, start, strict=True)) > 1e-3
    for other, its_metrics in zip(others, metrics[1:], strict=True):
        assert its_metrics == pytest.approx(metrics[0], rel=1e-4, abs=1e-5)
        for ours, theirs in zip(one, other, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.extended
@pytest.mark.parametrize(
    ("spaces", "shape", "values"),
    [
        (IMAGES, (7, 1), {"value_loss": "pairwise", "reduction": "sum"}),
        (FLAT, (6, 2), {"value_loss": "elementwise", "reduction": "mean", "lstm_units": 3}),
    ],
    ids=["uneven shares", "lstm"],
)
def test_replicas_give_the_same_weights(spaces, shape, values):
    values = {**values, **TINY_CONVOLUTIONS, "clipping": "global_norm", "clip_norm": 2, "lr": 0.01}
    values |= {"n_threads": shape[0], "t_max": shape[1], "hidden_units": [8]}
    assert_same_updates(
        [trainer_for("paac", spaces, devices=count, **values).loop.agent for count in (1, 3)], *shape
    )


@pytest.mark.parametrize("execution", ["plain", pytest.param("fast", marks=pytest.mark.extended)])
def test_replicas_keep_the_same_gradients_in_their_details(execution):
    values = {"hidden_units": [4], "execution": execution}
    one, two = (agent_for("paac", FLAT, devices=count, **values) for count in (1, 2))
    weights.restore(two.model.variables, weights.values_of(one.model.variables))
    for agent in (one, two):
        agent.details = ("gradients",)
        learn_from_noise(agent, 2, 3)
    assert len(one.latest["gradients"]) == len(one.model.trainable_variables)
    for ours, theirs in zip(one.latest["gradients"], two.latest["gradients"], strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("spaces", "steps"),
    [pytest.param(IMAGES, 3, marks=pytest.mark.extended), (FLAT, 2)],
    ids=["images", "padded"],
)
@pytest.mark.extended
def test_a_thread_with_an_lstm_learns_the_same_under_fast_and_plain(spaces, steps):
    values = {
        **TINY_CONVOLUTIONS,
        "n_threads": 1,
        "t_max": 3,
        "lstm_units": 3,
        "optimizer": "adam",
        "lr": 0.003,
    }
    values |= {"value_loss": "elementwise", "reduction": "mean", "hidden_units": [8]}
    trainers = [
        trainer_for("a3c", spaces, ["adam.epsilon = 1e-3"], execution=each, **values)
        for each in ("fast", "plain")
    ]
    assert_same_updates([trainer.loop.workers[0].agent for trainer in trainers], 1, steps)


def test_threads_take_the_devices_in_turn_and_keep_their_weights_until_they_synchronize():
    a3c = trainer_for("a3c", IMAGES, devices=2, n_threads=3, execution="plain", **TINY_CONVOLUTIONS)
    agents = [worker.agent for worker in a3c.loop.workers]
    for agent in agents:
        agent.synchronize()
    copies = [agent.private_weights[0] for agent in agents]
    assert [each.device[-1] for each in copies] == ["0", "1", "0"]
    seen = (np.ones((1, *IMAGES.observation.shape), np.uint8), agents[0].memory)
    before = agents[0].forward(*seen)[1]
    learn_from_noise(agents[1], 1, 1)
    assert agents[0].forward(*seen)[1] == before
    agents[0].synchronize()
    assert agents[0].forward(*seen)[1] != before
    assert a3c.agent.updates == 1


def test_the_authors_loss_by_hand():
    agent = agent_for("paac/pong_corrected", FLAT, hidden_units=[], execution="eager")
    for variable in agent.model.variables:
        variable.assign(tf.zeros_like(variable))
    policy_loss, value_loss = 2 * math.log(3) - 0.02 * math.log(3), 0.25 * (1 + 9) / 2
    metrics = agent.update(Rollout(np.zeros((2, 2)), [0, 1], [1, 3]))
    assert metrics["loss"] == pytest.approx(5 * (policy_loss + value_loss))
    assert metrics["entropy"] == pytest.approx(math.log(3))


def test_an_agent_built_by_hand_learns_from_transitions_and_restores():
    keras.utils.set_random_seed(0)
    cue = keras.Input((2,))
    model = keras.Model(cue, [keras.layers.Dense(2)(cue), keras.layers.Dense(1)(cue)])
    agent, rng = ActorCritic(model, keras.optimizers.Adam(0.1)), np.random.default_rng(0)
    start, cues = agent.state(), np.eye(2, dtype=np.float32)[[0, 1] * 4]
    for _ in range(40):
        actions = np.array([agent.act(each, rng) for each in cues])
        agent.update(tf2rl_ports.Transitions(cues, actions, actions == cues[:, 1], cues, np.zeros(8)))
    assert [agent.act(each) for each in cues[:2]] == [0, 1]
    assert tf.nn.softmax(model(cues)[0])[0, 0] > 0.9
    agent.restore(start)
    assert_same_state(agent.state(), start)


def test_make_agent_takes_back_the_actions_that_it_gave():
    env = gym.make("Pendulum-v1")
    agent = tf2rl_ports.make_agent("paac/pendulum", env, bindings=["paac.execution = 'eager'"])
    observation = env.reset(seed=0)[0]
    assert env.action_space.contains(agent.act(observation, np.random.default_rng(0)))
    assert agent.prepared(Rollout([observation], [[2.0]], [0])).action.tolist() == [[1.0]]
    with pytest.raises(ValueError, match="one row for each step"):
        agent.update(Rollout([observation], [[2.0]], [0, 1]))


@gin.configurable
def regularised_and_normalised(observation_shape, actions):
    observation = keras.Input(observation_shape)
    features = keras.layers.BatchNormalization(momentum=0.5, name="statistics")(observation)
    value = keras.layers.Dense(1, kernel_regularizer=keras.regularizers.L2(100), kernel_initializer="ones")
    return keras.Model(observation, [keras.layers.Dense(actions)(features), value(features)])


def test_a_users_penalty_and_statistics_reach_the_shared_network():
    bindings = ["a3c.network = @regularised_and_normalised"]
    trainer = trainer_for("a3c", Spaces.of(Cue()), bindings, n_threads=1, value_weight=0, entropy_beta=0)
    agent, own = trainer.loop.workers[0].agent, trainer.agent.model.layers[1]
    agent.synchronize()
    metrics = agent.update(Rollout(np.float32([[2, 4], [6, 4]]), [0, 1], [0, 0]))
    assert metrics["loss"] - 2 * metrics["policy_loss"] == pytest.approx(200)
    assert own.get_layer("statistics").moving_mean.numpy().tolist() == [2, 2]
    assert (own.layers[-1].kernel.numpy() < 1).all()


def test_the_two_likelihoods_differ_only_below_the_floor():
    logits, actions = tf.constant([[0.0, 1.0], [0.0, 60.0]]), tf.constant([0, 0])
    rare = -math.log(1 + math.e)
    np.testing.assert_allclose(categorical(logits, actions)[0], [rare, -60], rtol=1e-5)
    np.testing.assert_allclose(floored_softmax(logits, actions)[0], [rare, math.log(1e-20)], rtol=1e-5)


def test_gaussian_noise_is_per_dimension_and_only_bounds_clip_it():
    spaces = Spaces(FLAT.observation, Box(np.float32([-3, 0, -np.inf]), np.float32([5, np.inf, np.inf])))
    gaussian, parameters = Gaussian(spaces.action), np.tile(np.float32([0, 0, 0, 1, 1, 1]), (2000, 1))
    draws = gaussian.sample(parameters, np.random.default_rng(0))
    np.testing.assert_allclose(np.cov(draws.T / math.e), np.eye(3), atol=0.1)
    played = np.array([spaces.to_env(action) for action in gaussian.playable(draws)])
    np.testing.assert_allclose(played.min(axis=0), [-3, 0, draws[:, 2].min()])
    np.testing.assert_allclose(played.max(axis=0), [5, *draws[:, 1:].max(axis=0)])
    log_probability, _ = gaussian.likelihood(parameters[:1], tf.zeros((1, 3)))
    assert log_probability.numpy()[0] == pytest.approx(-3 * (1 + math.log(2 * math.pi) / 2))


@pytest.mark.parametrize(("limit", "mean"), [(None, -18.0), (2, -1.8)])
def test_a_mean_limit_squashes_the_means_and_not_the_deviations(limit, mean):
    settings = settings_of("paac/origin", mean_limit=limit, initial_deviation=math.e**3)
    model = A3C().network(settings, Spaces(FLAT.observation, Box(-1, 1, (1,))))
    kernel, _ = model.get_layer("policy").get_weights()
    model.get_layer("policy").set_weights([0 * kernel, np.float32([-18])])
    parameters, _ = model(np.zeros((1, *FLAT.observation.shape), np.float32))
    np.testing.assert_allclose(parameters, [[mean, 3]], rtol=1e-6)


@pytest.mark.parametrize(("final", "probability"), [(None, 0.9), (0.98, 0.94)])
def test_glpq_temperature_moves_only_with_a_final_probability(final, probability):
    trainer = trainer_for("paac", FLAT, model="a3cglpq", lpq_pN=final, T_max=100, execution="eager")
    anneal(trainer.settings, trainer.agent, types.SimpleNamespace(agent_steps=49))
    temperature = trainer.agent.model.get_layer("policy").temperature.numpy()
    assert temperature == pytest.approx(0.5 * math.log(2 * probability / (1 - probability)))


def test_the_nature_network():
    settings = settings_of("paac/origin", conv_filters=[32, 64, 64], fc_units=512)
    model = A3C().network(settings, Spaces(Box(0, 255, (84, 84, 4), np.uint8), Discrete(6)))
    assert model.count_params() == 8224 + 32_832 + 36_928 + 3137 * 512 + 513 * 7


@pytest.mark.parametrize(
    ("values", "spaces", "message"),
    [
        ({"model": "a3css"}, FLAT, "needs images"),
        ({"model": "a3clpq"}, Spaces(FLAT.observation, Box(-1, 1, (2,))), "Discrete actions"),
        (
            {"lstm_units": 4, "bindings": ["a3c.network = @value_is_the_step"]},
            FLAT,
            "not to a network of your own",
        ),
        ({"T_max": 100, "steps": 101}, FLAT, "learning rate reaches zero"),
    ],
)
def test_what_cannot_work_is_refused(values, spaces, message):
    with pytest.raises(BadInput, match=message):
        A3C().network(settings_of("a3c/origin", **values), spaces)


@pytest.mark.extended
def test_a_thread_on_another_device_learns_the_same_under_fast_and_plain():
    values = {"n_threads": 2, "t_max": 3, "value_loss": "elementwise", **TINY_CONVOLUTIONS}
    trainers = [trainer_for("a3c", IMAGES, devices=2, execution=each, **values) for each in ("fast", "plain")]
    assert_same_updates([trainer.loop.workers[1].agent for trainer in trainers], 1, 3)
